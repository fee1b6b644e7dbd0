"""Flower's FedMedian as an app for a SuperLink, with clients that do no computing."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedMedian

client = ClientApp()
server = ServerApp()


@client.train()
def train(message: Message, _: Any) -> Message:
    content = {"arrays": message.content["arrays"], "metrics": MetricRecord({"num-examples": 1})}
    return Message(RecordDict(content), reply_to=message)


@server.main()
def main(grid: Any, context: Any) -> None:
    settings, ends = context.run_config, []
    start = ArrayRecord([np.random.default_rng(0).standard_normal(settings["dimension"], "f4")])
    FedMedian(min_train_nodes=5, min_available_nodes=5, fraction_evaluate=0).start(
        grid, start, settings["rounds"], evaluate_fn=lambda *_: ends.append(time.perf_counter())
    )
    # The first round waits for the nodes.
    Path(settings["out"]).write_text(str((len(ends) - 2) / (ends[-1] - ends[1])))
