"""The built-in worker: the slots of one process, each a loop over calls and answers."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import closing
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from byzmarina.adversary.roles import make_participant
from byzmarina.config import MAX_SLOTS, Config
from byzmarina.errors import UserError
from byzmarina.methods import make_method
from byzmarina.process.signals import on_stop_signals
from byzmarina.process.threads import limit_threads
from byzmarina.records import Status
from byzmarina.settings import joining_settings
from byzmarina.settings.checks import check_workers_side
from byzmarina.tasks import make_survey, make_task
from byzmarina.transport.summaries import read_summary, write_summary
from byzmarina_proto import byzmarina_pb2 as pb
from byzmarina_worker.dialler import Dialler, RunEnded
from byzmarina_worker.follower import Follower
from byzmarina_worker.link import Link
from byzmarina_worker.worker import COMPUTING, Worker

log = logging.getLogger(__name__)


SAVING_SECONDS = 3.0
"""How long a worker with state stays after SIGTERM, for a server that got the signal too."""


class Place(NamedTuple):
    """Where a process finds its server and keeps its slots' files. Paths may hold `{slot}`."""

    server: Callable[[], str]
    """Asked as late as possible, since a launched server may not be listening yet."""
    credentials: Path
    state: Path | None


def check_slots(config: Config, slots: Sequence[int], *, attackers: bool) -> None:
    if attackers and not config.attackers:
        raise UserError("this run has no attackers; set attack.name")
    for slot in slots:
        if slot >= MAX_SLOTS:
            raise UserError(f"there is no slot {slot}: a run has at most {MAX_SLOTS:,}")
        if (slot in config.attackers) != attackers:
            role, allowed = (
                ("attackers", config.attackers)
                if attackers
                else ("honest workers", range(config.honest))
            )
            raise UserError(f"{role} take slots {allowed[0]} to {allowed[-1]}, not slot {slot}")


def work(
    config: Config, slots: Sequence[int], place: Place, kind: type[Worker] = Worker
) -> RunEnded:
    """Serves until the run ends, and returns how it did."""
    check_workers_side(config)
    limit_threads(config.threads)
    leaving = threading.Event()
    try:
        workers = _prepare(config, slots, place, kind, leaving)
    except RunEnded as ended:
        return ended
    with on_stop_signals(leaving.set):
        try:
            return _supervise(workers, leaving)
        finally:
            leaving.set()
            for worker in workers:
                worker.close()


def _prepare(
    config: Config, slots: Sequence[int], place: Place, kind: type[Worker], leaving: threading.Event
) -> list[Worker]:
    """Loads the model and the data, before there is any deadline to miss."""

    def dialler(slot: int) -> Dialler:
        link = partial(Link.load, place.server(), _for_slot(place.credentials, slot))
        return Dialler(link, slot, config.cluster.server_timeout, leaving)

    summaries, agreed = dict.fromkeys(slots, b""), None
    if survey := make_survey(config):
        summaries = {slot: write_summary(survey, slot) for slot in slots}
        asking = [
            _start(partial(ask_agreement, config, dialler(s), s, summaries[s])) for s in slots
        ]
        for each in wait(asking, None, FIRST_EXCEPTION).done:
            agreed = each.result()
    task = make_task(config, agreed)
    method = make_method(config, task)
    log.info("computing on %s", task.device_name())
    followers = {
        slot: Follower(
            make_participant(method, task, slot), place.state and _for_slot(place.state, slot)
        )
        for slot in slots
    }
    return [kind(followers[slot], dialler(slot), summaries[slot], agreed) for slot in slots]


def ask_agreement(config: Config, dialler: Dialler, slot: int, summary: bytes) -> Any:
    settings = joining_settings(config)
    request = pb.JoinRequest(slot=slot, settings=settings, summary=summary, surveying=True)
    session, reply = dialler.join(request)
    session.close()
    return read_summary(reply.agreed)


def _supervise(workers: list[Worker], leaving: threading.Event) -> RunEnded:
    """The main thread only watches, so that a signal is heard even if the user's code hangs."""
    running = {_start(partial(_answer_all, worker)) for worker in workers}
    has_state = any(worker.follower.participant.has_state for worker in workers)
    ended, deadline = None, None
    while running:
        done, running = wait(running, 0.05, FIRST_EXCEPTION)
        for each in done:
            # One slot's dismissal does not speak for the others of its process.
            if (own := each.result()).status is not Status.DISMISSED or not ended:
                ended = own
        if leaving.is_set():
            deadline = deadline or monotonic() + SAVING_SECONDS * has_state
            if monotonic() >= deadline:
                break
    for worker in workers if running else []:
        worker.leave()
    return ended if ended and not running else RunEnded(Status.INTERRUPTED, "stopped by a signal")


def _answer_all(worker: Worker) -> RunEnded:
    # Overflow in a diverging run is for the server to report.
    np.seterr(all="ignore")
    follower = worker.follower
    with closing(worker):
        try:
            while True:
                call = worker.next_call()
                with COMPUTING:
                    payload = follower.participant.answer(call, follower.replica, worker.feed)
                worker.submit(payload)
                del payload
        except RunEnded as ended:
            return ended


def _start[Result](function: Callable[[], Result]) -> Future[Result]:
    """On a thread that the process need not wait for, which those of a pool are."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="slot", daemon=True).start()
    return future


def _for_slot(template: Path, slot: int) -> Path:
    return Path(str(template).replace("{slot}", str(slot)))
