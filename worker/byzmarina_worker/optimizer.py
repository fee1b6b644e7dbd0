"""Turns an ordinary training script into a worker."""

import atexit
import logging
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from byzmarina.config import Config
from byzmarina.errors import MachineError, UserError
from byzmarina.methods import Call, Kind, make_method
from byzmarina.records import WORKER_STATE, Status
from byzmarina.settings import load_config
from byzmarina.settings.checks import check_workers_side
from byzmarina.transport.channel import DEFAULT_PORT
from byzmarina.transport.messages import MAX_LOGGED, MAX_NAME, is_loggable
from byzmarina.transport.summaries import as_json
from byzmarina_worker.dialler import Dialler, RunEnded
from byzmarina_worker.follower import Follower
from byzmarina_worker.link import Link
from byzmarina_worker.script_model import ScriptSide, Tensors
from byzmarina_worker.script_state import Scripted
from byzmarina_worker.work import ask_agreement
from byzmarina_worker.worker import Worker

log = logging.getLogger(__name__)


def _shared(name: str) -> Any:
    """An attribute of the wrapped optimizer. A protocol's check would not ask `__getattr__`."""
    return property(
        lambda self: getattr(self.optimizer, name),
        lambda self, value: setattr(self.optimizer, name, value),
    )


class DistributedOptimizer(torch.optim.Optimizer):
    """Wraps an optimizer, so that after each of its steps all honest workers hold the same weights.

    Making it joins the run that the BYZMARINA_ variables name, and waits for that to begin. Without
    BYZMARINA_SLOT it only passes its calls on, so the same script still runs alone.
    """

    param_groups, state, defaults = _shared("param_groups"), _shared("state"), _shared("defaults")

    def __init__(self, optimizer: torch.optim.Optimizer, model: nn.Module) -> None:
        if not (isinstance(optimizer, torch.optim.Optimizer) and isinstance(model, nn.Module)):
            raise UserError("DistributedOptimizer takes an optimizer, and then its model")
        self.optimizer = optimizer
        self._slot = _Slot(optimizer, model) if os.environ.get("BYZMARINA_SLOT") else None

    def __getattr__(self, name: str) -> Any:
        """The hooks are the wrapped optimizer's own too."""
        if name.startswith("_optimizer_"):
            return getattr(self.optimizer, name)
        raise AttributeError(name)

    @property
    def round(self) -> int:
        """The rounds that the run has done, by which a restarted script can skip ahead."""
        return self._slot.round if self._slot else 0

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        result = self.optimizer.step() if closure is None else self.optimizer.step(closure)
        if self._slot:
            self._slot.after_step()
        return result

    def log(self, **values: Any) -> None:
        """Adds numbers to the run's records, as the median of each slot's latest."""
        if self._slot:
            self._slot.log(
                {
                    name: float(v.detach() if isinstance(v, torch.Tensor) else v)
                    for name, v in values.items()
                }
            )

    def close(self) -> None:
        """Says that this script has done its last step, which is otherwise said as it exits."""
        if self._slot:
            self._slot.close()

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)

    def state_dict(self) -> dict[str, Any]:
        return self.optimizer.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state_dict)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.optimizer.add_param_group(param_group)


class _Slot:
    """Drives a `Worker` from the script's steps. Between two of them it owes the server a move."""

    _is_taken = False

    def __init__(self, optimizer: torch.optim.Optimizer, model: nn.Module) -> None:
        if _Slot._is_taken:
            raise UserError(
                "a script has one DistributedOptimizer; give one optimizer all the groups"
            )
        _Slot._is_taken = True
        config, number, link = _from_environment()
        self._local_steps, self._steps = config.local.steps, 0
        self._tensors = Tensors(optimizer, model, self._local_steps)
        self._values: dict[str, float] = {}
        self._names: set[str] = set()
        self._call: Call | None = None
        dialler = Dialler(link, number, config.cluster.server_timeout, threading.Event())
        summary = as_json(self._tensors.blueprint.model_dump(), "the list of the model's tensors")
        try:
            agreed = ask_agreement(config, dialler, number, summary)
        except RunEnded as ended:
            print(f"there is nothing to join: the run has {ended}", file=sys.stderr)
            raise SystemExit(ended.status.exit_code) from None
        self._side = ScriptSide(self._tensors, agreed)
        self._honest = Scripted(make_method(config, self._side), self._side, number, optimizer)
        state = Path(os.environ.get("BYZMARINA_STATE", WORKER_STATE).replace("{slot}", str(number)))
        self._worker = Worker(Follower(self._honest, state), dialler, summary, agreed)
        self._process = os.getpid()
        atexit.register(self._at_exit)
        self._await_call()

    @property
    def round(self) -> int:
        return self._worker.follower.replica.round

    def after_step(self) -> None:
        self._steps += 1
        if self._call and self._steps % self._local_steps == 0:
            self._tensors.check_nothing_else_trains()
            self._answer(self._call)
            self._await_call()
        elif self._call is None:
            self._load()

    def log(self, values: dict[str, float]) -> None:
        self._names.update(values)
        if len(self._names) > MAX_LOGGED or not all(is_loggable(name, 0) for name in values):
            raise UserError(
                f"at most {MAX_LOGGED} values can be logged, by names of at most {MAX_NAME} letters"
            )
        self._values |= values

    def close(self) -> None:
        if self._call:
            self._call, replica = None, self._worker.follower.replica
            # Local steps that no round has seen are dropped, so that all scripts end alike.
            self._load()
            report = self._honest.answer(Call(0, Kind.REPORT), replica)
            self._worker.finish(report or b"", self._values)

    def _answer(self, call: Call) -> None:
        with np.errstate(all="ignore"):
            payload = self._honest.answer(call, self._worker.follower.replica)
        self._worker.submit(payload, values=self._values)
        self._values = {}

    def _await_call(self) -> None:
        self._call = None
        try:
            while (call := self._worker.next_call()).kind != Kind.TRAIN:
                self._answer(call)
            self._call = call
        except RunEnded as ended:
            self._worker.close()
            if ended.status is not Status.COMPLETED:
                kind = MachineError if ended.status is Status.STALLED else UserError
                raise kind(f"the run has ended as {ended}") from None
            log.warning("the run ended after round %d; further steps change nothing", self.round)
        self._load()

    def _load(self) -> None:
        self._side.load(self._worker.follower.replica.x, self.round)

    def _at_exit(self) -> None:
        # A script that failed has not finished, and is waited for like any slot that drops out.
        if os.getpid() == self._process and not hasattr(sys, "last_exc"):
            self.close()
        self._worker.close()


def _from_environment() -> tuple[Config, int, Callable[[], Link]]:
    get = os.environ.get
    if not get("BYZMARINA_SLOT", "").isdecimal() or not get("BYZMARINA_CREDENTIALS"):
        raise UserError(
            "BYZMARINA_SLOT must be a number, and BYZMARINA_CREDENTIALS that slot's folder"
        )
    path = get("BYZMARINA_CONFIG")
    config = load_config(Path(path) if path else None, more={"task": {"name": "script.py"}})
    check_workers_side(config)
    server = get("BYZMARINA_SERVER", f"127.0.0.1:{DEFAULT_PORT}")
    link = partial(Link.load, server, Path(os.environ["BYZMARINA_CREDENTIALS"]))
    return config, int(os.environ["BYZMARINA_SLOT"]), link
