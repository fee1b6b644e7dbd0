"""A GPU's vectors are tensors and the CPU's are arrays. Both must train the same model."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from benchmarks.cluster import Cluster
from benchmarks.idle import Plain
from byzmarina.aggregators import Pipeline
from byzmarina.aggregators.device import DeviceRows
from byzmarina.methods import METHODS
from byzmarina.methods.local_method import LocalMethod
from byzmarina.tasks.network.objective import NetworkObjective
from byzmarina.training import stages
from byzmarina_worker.script_model import ScriptSide, Tensors
from runs import config, model_bytes, table, train

NETWORK = "task.name=networks:awkward task.normalize=false rounds=25 attack.name=bit-flip"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"byrd-saga"}))
def test_tensors_train_the_same_model_as_arrays(method, tmp_path, monkeypatch):
    # The two libraries break top-k's ties differently, and two classes give many ties.
    untied = "compressor.name=rand-k" if "ef21" in method else ""
    # Adam magnifies the last bit of a gradient that should be 0, as a bias's before BatchNorm is.
    if issubclass(METHODS[method], LocalMethod):
        untied = "local.optimizer=SGD local.steps=2 task.dtype=float64"
    settings = NETWORK, untied, f"device=cpu method.name={method} checkpoint.every_rounds=10"
    train(tmp_path / "arrays", *settings)
    monkeypatch.setattr(NetworkObjective, "place", lambda self, vector: torch.tensor(vector))
    train(tmp_path / "tensors", *settings)
    arrays, tensors = (load_file(tmp_path / n / "model.safetensors") for n in ("arrays", "tensors"))
    for name, expected in arrays.items():
        np.testing.assert_allclose(tensors[name], expected, rtol=1e-5, atol=1e-7)


def test_blocks_of_tensors_train_the_same_model_as_blocks_of_arrays(tmp_path, monkeypatch):
    settings = "task.name=mlp task.data=digits task.normalize=false task.dtype=float64 device=cpu"
    train(tmp_path / "arrays", settings, "rounds=20 compressor.ratio=0.25")
    monkeypatch.setattr(NetworkObjective, "place", lambda self, vector: torch.tensor(vector))
    train(tmp_path / "tensors", settings, "rounds=20 compressor.ratio=0.25")
    arrays, tensors = (load_file(tmp_path / n / "model.safetensors") for n in ("arrays", "tensors"))
    for name, expected in arrays.items():
        np.testing.assert_allclose(tensors[name], expected, atol=1e-9)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_scripts_moves_stay_tensors_and_lose_their_momentum(device):
    model = torch.nn.Linear(2, 1, device=device)
    optimizer = torch.optim.SGD(model.parameters(), 0.5, momentum=0.75)
    tensors = Tensors(optimizer, model, 1)
    side, x = ScriptSide(tensors, tensors.blueprint.model_dump()), torch.ones(3, device=device)
    for inputs in ([1.0, 2.0], [4.0, -8.0], [0.0, 6.0]):
        side.load(x, 0)
        optimizer.zero_grad()
        model(torch.tensor(inputs, device=device)).backward()
        optimizer.step()
        move = side.gradient(x, None)
        assert move.device == x.device
        assert (2 * move).tolist() == [*inputs, 1]
    assert side.initial().tolist() == [1, 1, 1]


def test_a_late_adam_at_once_sends_what_it_would_have_all_along():
    """The gradients are all ±1, so that the second moment needs no time to settle."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (90, 20))

    def sent(first_round):
        model = torch.nn.Linear(20, 1, bias=False, dtype=torch.float64)
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        tensors = Tensors(optimizer, model, 1)
        side, x = ScriptSide(tensors, tensors.blueprint.model_dump()), np.ones(20)
        side.reuses_vectors = True
        for number in range(first_round, len(signs)):
            side.load(x, number)
            model.weight.grad = torch.tensor(signs[None, number])
            optimizer.step()
            yield side.gradient(x, None).copy()

    early, late = np.array(list(sent(0))), np.array(list(sent(80)))
    np.testing.assert_allclose(early[0], 0.01 * signs[0], rtol=1e-6)
    np.testing.assert_allclose(late, early[80:], rtol=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("rule", ["recognition", "centered-clipping", "median"])
def test_the_server_aggregates_on_a_device_and_resumes_there(rule, device, tmp_path, monkeypatch):
    settings = (
        "task.name=mlp task.data=digits task.normalize=false task.dtype=float64 attack.name=alie "
        f"method.name=masked-gradient method.schedule=constant method.warmup=0 device=cpu "
        f"compressor.name=rand-k compressor.ratio=0.5 method.step_size=0.01 aggregator.name={rule}"
    )
    train(tmp_path / "host", settings, "rounds=20")
    kinds = set()
    monkeypatch.setattr(stages, "_device_of_defence", lambda config: torch.device(device))
    judge = Pipeline.judge
    monkeypatch.setattr(
        Pipeline, "judge", lambda s, rows, *a, **k: kinds.add(type(rows)) or judge(s, rows, *a, **k)
    )
    train(tmp_path / "device", settings, "rounds=10")
    train(tmp_path / "device", settings, "rounds=20", resume=True)
    assert kinds == {DeviceRows}
    host, placed = (load_file(tmp_path / n / "model.safetensors") for n in ("host", "device"))
    for name, expected in host.items():
        np.testing.assert_allclose(placed[name], expected, atol=1e-6)


def test_without_a_gpu_aggregating_on_the_device_changes_nothing(tmp_path):
    for choice in ("true", "false"):
        train(tmp_path / choice, f"device=cpu aggregate_on_device={choice}")
    assert model_bytes(tmp_path / "true") == model_bytes(tmp_path / "false")


def test_a_network_with_buffers_learns_and_attackers_cannot_move_them(tmp_path):
    summary = train(tmp_path, NETWORK, "rounds=400 attack.name=huge")
    model = load_file(tmp_path / "model.safetensors")
    assert summary["accuracy"] > 0.9
    assert model["norm.num_batches_tracked"] == 400
    assert (model["norm.running_var"] > 0).all() and abs(model["norm.running_mean"]).max() < 10


def test_a_task_without_pytorch_plugs_in(tmp_path):
    own = "task.name=benchmarks.idle:Plain task.options.dimension=5 task.normalize=false"
    train(tmp_path, own, "method.name=sgd method.step_size=0.5 rounds=4")

    gradient = Plain(config(own)).stored
    np.testing.assert_allclose(
        load_file(tmp_path / "model.safetensors")["weight"], -2 * gradient, 1e-6
    )


@needs_gpu
@pytest.mark.parametrize("task", [f"{NETWORK} rounds=400", "method.name=byrd-saga rounds=400"])
def test_cpu_and_cuda_workers_mix_without_drifting(task, tmp_path):
    with Cluster(tmp_path, table(task, "attack.name=none")) as cluster:
        cluster.start_server()
        cluster.start_client(0, "--device=cuda:0", slots=3)
        cluster.start_client(3, "--device=cpu", slots=2)
        summary = cluster.summary()
    assert summary["accuracy"] > 0.9
    assert "snapshot" not in (cluster.out / "rounds.jsonl").read_text()
