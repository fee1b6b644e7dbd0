"""ByzFL's own training loop. Arguments: an npz file of prepared images, rounds and step."""

import sys
import time
import types
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

HONEST, BYZANTINE, BATCH = 8, 2, 32


def main() -> None:
    sys.modules["byzfl.benchmark"] = types.ModuleType("byzfl.benchmark")
    import byzfl
    from byzfl.fed_framework import models

    models.same_mlp = lambda: nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
    data = {name: torch.from_numpy(array) for name, array in np.load(sys.argv[1]).items()}
    rounds, step = int(sys.argv[2]), float(sys.argv[3])
    torch.manual_seed(0)
    common: dict[str, Any] = {"model_name": "same_mlp", "device": "cpu"}
    own = {
        "loss_name": "CrossEntropyLoss",
        "LabelFlipping": False,
        "momentum": 0.9,
        "nb_labels": 10,
    }
    # Tensors in memory, which spares ByzFL the image decoding of its own benchmark.
    shards = [TensorDataset(data["x"][i::HONEST], data["y"][i::HONEST]) for i in range(HONEST)]
    loaders = [DataLoader(shard, BATCH, shuffle=True) for shard in shards]
    clients = [
        byzfl.Client(
            common | own | {"training_dataloader": each, "store_per_client_metrics": False}
        )
        for each in loaders
    ]
    server = byzfl.Server(
        common
        | {
            "test_loader": DataLoader(TensorDataset(data["x_test"], data["y_test"]), 1000),
            "optimizer_name": "SGD",
            "learning_rate": step,
            "weight_decay": 0.0,
            "milestones": [],
            "learning_rate_decay": 1.0,
            "aggregator_info": {"name": "TrMean", "parameters": {"f": BYZANTINE}},
            "pre_agg_list": [{"name": "NNM", "parameters": {"f": BYZANTINE}}],
        }
    )
    # ByzFL adds τσ where ALIE here subtracts zσ.
    attack = {"name": "ALittleIsEnough", "f": BYZANTINE, "parameters": {"tau": -1.5}}
    attacker = byzfl.ByzantineClient(attack)

    began = time.perf_counter()
    for _ in range(rounds):
        model = server.get_dict_parameters()
        for client in clients:
            client.set_model_state(model)
            client.compute_gradients()
        honest = [client.get_flat_gradients_with_momentum() for client in clients]
        server.update_model_with_gradients(honest + attacker.apply_attack(honest))
    accuracy = server.compute_test_accuracy()
    print(time.perf_counter() - began, accuracy)


if __name__ == "__main__":
    main()
