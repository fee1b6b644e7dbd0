"""The engine without a network: the same halves and the same codec, driven in one loop."""

import logging
from collections import Counter
from collections.abc import Coroutine, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from byzmarina.adversary.roles import make_participant
from byzmarina.attacks.catalogue import subscribers
from byzmarina.config import Config
from byzmarina.config.script import is_script
from byzmarina.errors import UserError
from byzmarina.methods import Kind
from byzmarina.process.signals import on_stop_signals
from byzmarina.records.folder import CHECKPOINTS, RunFolder
from byzmarina.records.members import Change
from byzmarina.records.worker_state import WorkerState
from byzmarina.tasks import make_survey
from byzmarina.tasks.base import Constants
from byzmarina.training.cohort import Cohort
from byzmarina.training.engine import Engine
from byzmarina.training.exchange import Effort, Exchange
from byzmarina.training.feed import Feed
from byzmarina.training.loop import Loop
from byzmarina.training.observer import Observer
from byzmarina.training.replica import Replica, Step
from byzmarina.training.reports import NOT_SAVED, SAVED
from byzmarina.training.run import Run, find_checkpoint
from byzmarina.transport.summaries import read_summary, settle, write_summary

log = logging.getLogger(__name__)


class InProcess(Engine):
    """Asks each slot in turn. One that returns nothing is absent."""

    name = "inprocess"

    def __init__(self, run: Run) -> None:
        self._run = run
        run.roster.adopt(run.roster.members, ())
        slots, folder = run.roster.everyone.slots, run.folder.path / CHECKPOINTS
        self._participants = {slot: make_participant(run.method, run.task, slot) for slot in slots}
        self._subscribers = subscribers(run.config)
        self._states = {
            slot: WorkerState(each, folder, run.progress.run)
            for slot, each in self._participants.items()
        }
        self._snapshot_bytes = sum(vector.nbytes for vector in run.replica.vectors.values())
        self._step_bytes, self._seen_bytes = 0, Counter[int]()
        for slot, participant in self._participants.items():
            if (recovery := self._states[slot].roll_back(run.round)) and run.round:
                run.tally.note(f"slot {slot} {recovery.complaint}")
            if (mirror := run.stages.mirror(slot)) is not None:
                participant.adopt_mirror(mirror.copy())
            if run.first_buffers is not None:
                participant.adopt_buffers(run.first_buffers)

    def constants(self) -> Iterable[Constants]:
        return (each.constants() for each in self._participants.values())

    def has_state(self, slot: int) -> bool:
        return self._participants[slot].has_state

    def publish(self, step: Step, replica: Replica, cohort: Cohort) -> None:
        self._step_bytes += len(step.change)
        for slot in cohort.slots:
            self._participants[slot].settle(self._run.accepted_rounds[slot])
            # Over a network, a slot that returns gets the steps or a snapshot, whichever is less.
            owed = min(
                self._step_bytes - self._seen_bytes[slot],
                max(self._snapshot_bytes, len(step.change)),
            )
            self._run.tally.count("down", slot, owed, 0)
            self._seen_bytes[slot] = self._step_bytes

    async def change(self, change: Change, by: str) -> None:
        members = self._run.planned(change, by)
        self._run.folder.write_members(members.stored())
        self._run.adopt(members)

    async def collect(self, exchange: Exchange) -> None:
        run, call = self._run, exchange.call
        # An answer that no step has settled was to a round that was abandoned.
        for slot in exchange.cohort.slots:
            self._participants[slot].settle(0)
        if call.kind == Kind.SAVE:
            for slot in exchange.cohort.slots:
                exchange.submit(slot, SAVED if self._states[slot].save(call) else NOT_SAVED)
            return
        # No step is taken meanwhile, so all the workers can read the server's replica.
        asked = exchange.cohort.slots
        replica = run.replica.placed(self._participants[asked[0]].place)
        held_back = [
            slot for slot in asked if slot in self._subscribers and call.kind == Kind.TRAIN
        ]
        feeds: dict[int, Feed] = {}
        for slot in sorted(asked, key=self._subscribers.__contains__):
            participant = self._participants[slot]
            if held_back and slot == held_back[0]:
                feeds = run.stages.feeds(exchange, held_back)
            payload = participant.answer(call, replica, feeds.get(slot))
            if payload is not None:
                run.tally.count("up", slot, len(payload), 0)
                exchange.efforts.append(Effort(np.inf, participant.repeats))
                if reason := exchange.submit(slot, payload):
                    run.tally.reject(reason)
        if not (exchange.cohort.is_sample or exchange.has_quorum()):
            run.stall(exchange.missing())


def run_in_process(config: Config, out: Path, resume: bool, observer: Observer) -> dict[str, Any]:
    if is_script(config.task.name):
        raise UserError("a script is a process of its own, so it needs --engine grpc")
    with closing(RunFolder(out, resume)) as folder:
        run = _open(config, folder)
        log.info("computing on %s", run.task.device_name())
        loop = Loop(run, InProcess(run), observer)
        # Overflow is an attacker's right, and the checks for finite values deal with it.
        with on_stop_signals(run.interrupt), np.errstate(all="ignore"):
            _complete(loop.train())
            summary = _complete(loop.finish())
            observer.finished(summary)
            return summary


def _open(config: Config, folder: RunFolder) -> Run:
    checkpoint, agreed = find_checkpoint(config, folder), None
    if not checkpoint and (survey := make_survey(config)):
        told = (write_summary(survey, slot) for slot in range(config.cluster.workers))
        agreed = settle(survey, dict(enumerate(map(read_summary, told))))
    return Run(config, folder, ["payload"], checkpoint, agreed)


def _complete[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Nothing here ever waits, so no event loop is needed, and a notebook's is left alone."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: Result = done.value
        return result
    raise AssertionError("the in-process engine does not wait")
