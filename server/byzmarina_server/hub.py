"""The slots' sessions: what each is sent next, and what becomes of its answers."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any

import grpc

from byzmarina.attacks.catalogue import subscribers
from byzmarina.compressors import Payload
from byzmarina.errors import Reason
from byzmarina.methods import Kind
from byzmarina.training.exchange import Effort
from byzmarina.training.replica import Replica, Step
from byzmarina.training.run import Run
from byzmarina.transport.messages import MAX_LOGGED, Packet, is_loggable, snapshot_packets
from byzmarina_proto import byzmarina_pb2 as pb
from byzmarina_server.access import RateLimit
from byzmarina_server.clock import Clock, Watch
from byzmarina_server.history import History
from byzmarina_server.patience import Patience
from byzmarina_server.session import Opening, Session
from byzmarina_server.sockets import Sockets

log = logging.getLogger(__name__)

HANG_UP_SECONDS = 1.0
"""Time for an ended session's status to reach its worker."""

SNAPSHOT_BYTES_PER_SECOND = 50e6


class Hub:
    """Holds the sessions, between the handlers of gRPC's calls and the collector."""

    def __init__(self, run: Run, port: int, clock: Clock) -> None:
        self.run = run
        self.clock = clock
        self.watch = Watch(clock)
        """Is poked whenever a slot answers, connects or drops."""
        self.sessions: dict[int, Session] = {}
        self.joined: dict[int, pb.JoinRequest] = {}
        """What each slot said of itself when it last joined."""
        self.latencies: dict[int, float] = {}
        """By slot, the seconds from its last call to train to its answer."""
        self.logged: dict[int, dict[str, float]] = {}
        self.finished: dict[int, Payload] = {}
        """The last report of each slot whose own loop has ended."""
        self.subscribers = subscribers(run.config)
        self.patience = Patience(run.config.cluster)
        self.sockets = Sockets(run.tally, port)
        self.opening: Opening | None = None
        self.finish: pb.Finish | None = None

        self._history = History(run.replica)
        self._first_checksum = (
            None if run.round or run.config.start_from else run.replica.checksum()
        )
        self._is_stepping = False
        self._incidents: Counter[tuple[int | None, str]] = Counter()
        interval = max(1.0, self._history.snapshot_bytes / SNAPSHOT_BYTES_PER_SECOND)
        self._snapshots: defaultdict[int, RateLimit] = defaultdict(lambda: RateLimit(3, interval))

    def is_connected(self, slot: int) -> bool:
        session = self.sessions.get(slot)
        return session is not None and session.is_pulling

    def connected(self) -> list[int]:
        return list(filter(self.is_connected, list(self.sessions)))

    def is_idle(self) -> bool:
        """Whether every worker that is keeping up has been sent all there is."""
        sessions = (self.sessions[slot] for slot in self.connected())
        return not any((s.has_news.is_set() or s.is_sending) and not s.owes for s in sessions)

    def join(self, request: pb.JoinRequest) -> Session:
        slot = request.slot
        if older := self.sessions.get(slot):
            self.end(older, grpc.StatusCode.ABORTED, f"a newer worker has taken over slot {slot}")
        self.joined[slot] = request
        session = self.sessions[slot] = Session(slot)
        return session

    def connect(self, session: Session, checksum: int) -> None:
        """The worker now reads. With the first model in hand it needs no snapshot."""
        session.checksum = checksum
        if self.run.lacks_model or (self.run.round == 0 and checksum == self._first_checksum):
            session.round = 0
        self.finished.pop(session.slot, None)
        session.is_pulling = True
        self.run.roster.arrive(session.slot)
        self.patience.returning.discard(session.slot)
        self.watch.poke()

    def start_at(self, replica: Replica) -> None:
        """Slots that start from other weights are brought into line by a snapshot."""
        self._history, self._first_checksum = History(replica), replica.checksum()
        for session in self.sessions.values():
            session.round = 0 if session.checksum == self._first_checksum else None

    def take_values(self, slot: int, values: Mapping[str, float]) -> None:
        own = self.logged.setdefault(slot, {})
        for name, value in islice(values.items(), MAX_LOGGED):
            if is_loggable(name, value) and (name in own or len(own) < MAX_LOGGED):
                own[name] = value

    def take_last_report(self, session: Session, report: Payload) -> None:
        slot, session.is_leaving = session.slot, True
        self.finished[slot] = report
        self.patience.give_up_on(slot)
        self.run.tally.note(f"the script of slot {slot} has ended")
        self.end(session, grpc.StatusCode.UNAVAILABLE, "the script has ended")
        if self.opening:
            self.opening.awaited.discard(slot)
        self.watch.poke()

    def attach(self, session: Session, peer: str, is_feed: bool = False) -> None:
        if peer not in session.peers:
            session.peers.add(peer)
            self.sockets.hold(peer, session.slot, is_feed)

    def end(self, session: Session, code: Any, message: str) -> None:
        if session.ended:
            return
        session.ended = code, message
        del self.sessions[session.slot]
        for task in session.streams.values():
            if task is not asyncio.current_task():
                task.cancel()
        for peer in session.peers:
            self.clock.call_later(HANG_UP_SECONDS, partial(self.sockets.release, peer))
        if self.opening and session.slot in self.opening.awaited:
            self.opening.someone_dropped = True
        self.watch.poke()

    def reject(self, slot: int | None, reason: Reason) -> None:
        self.run.tally.reject(reason)
        self.mention(slot, f"was refused: {reason.value}")

    def mention(self, slot: int | None, incident: str) -> None:
        """Logs the 1st, 100th, 10,000th... time, so that no worker can fill the log."""
        self._incidents[slot, incident] += 1
        count = self._incidents[slot, incident]
        if count in (1, 10**2, 10**4, 10**6, 10**8):
            who = "a caller" if slot is None else f"slot {slot}"
            log.warning("%s %s%s", who, incident, f" ({count} times)" if count > 1 else "")

    def wake(self, slots: Iterable[int]) -> None:
        for slot in slots:
            if session := self.sessions.get(slot):
                session.has_news.set()

    def open(self, opening: Opening) -> None:
        self.opening, self._is_stepping = opening, False

    def abandon_opening(self) -> None:
        if self.opening:
            self.opening.exchange.is_abandoned = True
        self.watch.poke()

    def close_opening(self) -> None:
        assert self.opening
        exchange, self.opening.feeds = self.opening.exchange, {}
        self._is_stepping = exchange.call.kind == Kind.TRAIN
        self.opening = None
        if not exchange.cohort.is_sample:
            rounds = (each.round for each in self.sessions.values() if each.round is not None)
            self._history.forget_through(min(rounds, default=self.run.round))

    def publish(self, step: Step, replica: Replica) -> None:
        self._history.add(step, replica)
        self._is_stepping = False

    def news(self, session: Session) -> Iterable[Packet]:
        """What the worker is to be sent now. A worker that owes an answer gets nothing."""
        opening, slot = self.opening, session.slot
        # While a step is being computed, a snapshot would mix the state before and after it.
        if session.owes or self._is_stepping or (opening and opening.exchange.answered(slot)):
            return []
        packets = None
        if session.round is not None:
            packets = self._history.since(session.round, session.called_round)
        if packets is None:
            return self._snapshot(session)
        session.round = self.run.round
        if session.refusal:
            refusal = pb.Broadcast(refused=session.refusal).SerializeToString()
            packets.insert(0, Packet(refusal))
            session.refusal = ""
        is_due = opening and (slot not in opening.held_back or slot in opening.feeds)
        if opening and is_due and opening.exchange.asks(slot):
            self._call(session, opening)
            last = packets.pop() if packets else Packet(b"")
            packets.append(last.merged_with(opening.call))
        return packets

    def receive(self, session: Session, answer: Payload | Reason, effort: Effort) -> None:
        """Takes the answer that the session owes, or the reason why it is already refused."""
        opening, slot = session.owes, session.slot
        assert opening
        exchange = opening.exchange
        session.owes, session.last_answer = None, exchange.call[:2]
        if exchange.call.kind == Kind.TRAIN:
            self.latencies[slot] = self.clock.now() - session.called_at
        if exchange.is_abandoned:
            session.has_news.set()
            session.refusal = Reason.STALE.value
            return
        if opening is not self.opening:
            self._receive_late(session, opening, answer)
            return
        opening.answered_at[slot] = self.clock.now()
        opening.awaited.discard(slot)
        if not (reason := exchange.submit(slot, answer)):
            self.patience.wait_for(slot)
            exchange.efforts.append(effort)
        elif exchange.call.kind != Kind.SAVE:
            session.refusal = reason.value
            self.reject(slot, reason)
        elif self.joined[slot].has_state:
            self.reject(slot, reason)
        self.watch.poke()

    def _receive_late(self, session: Session, opening: Opening, answer: Payload | Reason) -> None:
        slot, patience, exchange = session.slot, self.patience, opening.exchange
        session.refusal = Reason.STALE.value
        session.has_news.set()
        if isinstance(answer, Reason):
            self.reject(slot, answer)
            return
        if not self.run.ending:
            self.reject(slot, Reason.STALE)
        if slot in patience.given_up and exchange.is_well_formed(slot, answer):
            response, subscriber = self.clock.now() - session.called_at, slot in self.subscribers
            patience.heard_late(slot, response, exchange.latency, subscriber=subscriber)

    def _call(self, session: Session, opening: Opening) -> None:
        call = opening.exchange.call
        session.owes, session.called_at = opening, self.clock.now()
        if call.kind == Kind.TRAIN:
            session.called_round = call.round
        if session.slot in opening.feeds:
            session.feed = opening.feeds[session.slot]
            session.has_feed.set()

    def _snapshot(self, session: Session) -> Iterable[Packet]:
        slot, run = session.slot, self.run
        # One that stands in for steps of more bytes is the slot's due, and no news.
        is_first = session.round is None
        if is_first and (wait := self._snapshots[slot].take(self.clock.now())):
            if not session.awaits_snapshot:
                session.awaits_snapshot = True
                self.reject(slot, Reason.RATE_LIMITED)
                self.clock.call_later(wait + 0.01, session.has_news.set)
            return []
        # The snapshot itself says which update was accepted last.
        session.round, session.refusal, session.awaits_snapshot = run.round, "", False
        session.has_news.set()
        self.patience.let_catch_up(slot)
        if is_first:
            run.tally.note(f"slot {slot} was sent a snapshot of round {session.round}")
        own = {}
        if (mirror := run.stages.mirror(slot)) is not None:
            own["mirror"] = mirror.copy()
        if run.first_buffers is not None and not run.accepted_rounds[slot]:
            own["buffers"] = run.first_buffers
        return snapshot_packets(run.replica.shared(), own, run.accepted_rounds[slot])
