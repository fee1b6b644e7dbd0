"""Flower's FedMedian with clients that do no computing. Arguments: dimension, rounds, port."""

import logging
import os
import subprocess
import sys
import time
from typing import Any

import flwr
import numpy as np

CLIENTS = 5


def main() -> None:
    dimension, rounds, port = map(int, sys.argv[1:4])
    address = f"127.0.0.1:{port}"
    logging.getLogger("flwr").setLevel(logging.ERROR)
    stored = np.random.default_rng(os.getpid()).standard_normal(dimension, np.float32)

    class Idle(flwr.client.NumPyClient):
        def fit(self, parameters: Any, config: Any) -> Any:
            return [stored], 1, {}

    if sys.argv[4:]:
        flwr.client.start_client(server_address=address, client=Idle().to_client(), insecure=True)
        return

    ends: list[float] = []
    clients: list[subprocess.Popen[bytes]] = []

    def note_time(number: int, *_: Any) -> None:
        ends.append(time.perf_counter())
        if number == 0:  # The server is listening by now.
            command = [sys.executable, __file__, *sys.argv[1:], "client"]
            clients.extend(subprocess.Popen(command) for _ in range(CLIENTS))

    strategy = flwr.server.strategy.FedMedian(
        fraction_evaluate=0,
        min_fit_clients=CLIENTS,
        min_available_clients=CLIENTS,
        initial_parameters=flwr.common.ndarrays_to_parameters([stored]),
        evaluate_fn=note_time,
    )
    config = flwr.server.ServerConfig(num_rounds=rounds)
    flwr.server.start_server(server_address=address, config=config, strategy=strategy)
    for client in clients:
        client.wait()
    timed = ends[1 + rounds // 10 :]
    print((len(timed) - 1) / (timed[-1] - timed[0]))


if __name__ == "__main__":
    main()
