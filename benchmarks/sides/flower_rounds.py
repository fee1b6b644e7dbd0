"""Flower's FedMedian with clients that do no computing. Arguments: dimension, rounds, port.

With "fork" after them the clients are forks of the server, as `byzmarina run` makes its own.
"""

import logging
import multiprocessing
import os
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
    stored = np.zeros(dimension, np.float32)

    class Idle(flwr.client.NumPyClient):
        def fit(self, parameters: Any, config: Any) -> Any:
            return [stored], 1, {}

    def client() -> None:
        stored[:] = np.random.default_rng(os.getpid()).standard_normal(dimension, np.float32)
        flwr.client.start_client(server_address=address, client=Idle().to_client(), insecure=True)

    def once_listening() -> None:
        listening.wait()
        if sys.argv[4:] == ["fork"]:
            client()
        else:
            os.execv(sys.executable, [sys.executable, *sys.argv, "client"])

    if sys.argv[4:] == ["client"]:
        client()
        return

    context = multiprocessing.get_context("fork")
    ends: list[float] = []
    listening = context.Event()
    clients = [context.Process(target=once_listening) for _ in range(CLIENTS)]
    for process in clients:
        process.start()

    def note_time(number: int, *_: Any) -> None:
        ends.append(time.perf_counter())
        if number == 0:
            listening.set()

    strategy = flwr.server.strategy.FedMedian(
        fraction_evaluate=0,
        min_fit_clients=CLIENTS,
        min_available_clients=CLIENTS,
        initial_parameters=flwr.common.ndarrays_to_parameters([stored]),
        evaluate_fn=note_time,
    )
    config = flwr.server.ServerConfig(num_rounds=rounds)
    flwr.server.start_server(server_address=address, config=config, strategy=strategy)
    for process in clients:
        process.join()
    timed = ends[1 + rounds // 10 :]
    print((len(timed) - 1) / (timed[-1] - timed[0]))


if __name__ == "__main__":
    main()
