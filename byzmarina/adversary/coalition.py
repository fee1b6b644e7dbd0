"""The attackers as one party: crafts all their vectors, and encodes them as the round demands."""

import threading
from functools import cached_property, partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import numpy as np

from byzmarina.adversary.insiders import Insiders
from byzmarina.arrays import Array, Floats, State, storable, stored_under, take, to_host
from byzmarina.attacks import View
from byzmarina.attacks.catalogue import configured_attack
from byzmarina.compressors import Payload
from byzmarina.errors import UserError
from byzmarina.methods import Call, Method
from byzmarina.randomness import derive, generator, make_secret
from byzmarina.tasks.base import Task
from byzmarina.training.exchange import reconstruct
from byzmarina.training.feed import Feed
from byzmarina.training.replica import Replica

if TYPE_CHECKING:
    from byzmarina.adversary.shadow import Shadow

_COALITIONS: WeakValueDictionary[tuple[int, int], Coalition] = WeakValueDictionary()


def coalition_of(method: Method, task: Task, slot: int) -> Coalition:
    """Attackers in one process share a coalition, unless each knows what the others cannot."""
    config = method.config
    private = configured_attack(config).data != "none" and not task.has_training_data
    apart = private or bool(method.mirror_rate) or not config.compressor.shared
    known = range(slot, slot + 1) if apart else range(config.honest, config.cluster.workers)
    key = id(method), known.start
    return _COALITIONS.get(key) or _COALITIONS.setdefault(key, Coalition(method, task, known))


class Coalition:
    """Works out every attacker's answer, so that attackers in different processes need not talk.

    It has the data, masks and mirrors of the slots `known`, and takes the others' to be the same.
    It crafts each round once, and goes on as if the server had accepted every answer.
    """

    def __init__(self, method: Method, task: Task, known: range) -> None:
        config = method.config
        self._method, self._first = method, known.start
        self._slots = range(config.honest, config.cluster.workers)
        # Not drawn even in a run without a seed, because all attackers must agree on it.
        self._secret = make_secret(config.seed or 0, "attackers")
        self._lock = threading.Lock()
        self._round, self._answers = 0, list[Payload]()
        self.attack = attack = configured_attack(config)
        self._insiders = Insiders(method, task, known, attack.data)
        consults = attack.kind == "crafted" and attack.consults_defence
        self._follows_defence = consults and self._shadow.remembers

    @property
    def has_state(self) -> bool:
        return self.attack.has_state or self._follows_defence or self._insiders.has_state

    def place(self, vector: Floats) -> Array:
        return self._insiders.place(vector)

    def adopt_buffers(self, buffers: Floats) -> None:
        with self._lock:
            self._insiders.adopt_buffers(buffers)

    def answer(self, call: Call, replica: Replica, feed: Feed | None, slot: int) -> Payload:
        width = self._method.width(call)
        seen = feed or Feed([], np.empty((0, width), self._method.dtype), None, None, 0)
        truncated = self.attack.kind == "truncated"
        with self._lock:
            # An attacker that has fallen behind the others answers a round that is over.
            if truncated or call.round < self._round or (feed and not feed.slots):
                nothing = self._encode(call, seen, np.zeros(width, self._method.dtype))[0]
                return nothing[:-1] if truncated else nothing
            if call.round > self._round:
                self._answers, self._round = self._craft(call, replica, seen), call.round
            return self._answers[slot - self._slots.start]

    def state(self) -> State:
        with self._lock:
            own = {"secret": np.frombuffer(self._secret, np.uint8)}
            if not self.has_state:
                return own
            # A checkpoint may come after the answers to the next round, which is then asked again.
            own["round"] = np.array([self._round])
            answers = {str(i): np.frombuffer(a, np.uint8) for i, a in enumerate(self._answers)}
            return (
                own
                | storable(answers, "answer.")
                | storable(self.attack.state(), "attack.")
                | storable(self._shadow.state() if self._follows_defence else {}, "defence.")
                | storable(self._insiders.state(), "insider.")
            )

    def restore(self, saved: State) -> None:
        with self._lock:
            if "secret" in saved:
                self._secret = saved["secret"].tobytes()
            self._round = int(saved.get("round", [0])[0])
            answers = stored_under(saved, "answer.")
            self._answers = [answers[str(i)].tobytes() for i in range(len(answers))]
            self.attack = configured_attack(self._method.config)
            if learned := stored_under(saved, "attack."):
                self.attack.load_state(learned)
            if self._follows_defence:
                self._shadow.restore(stored_under(saved, "defence."))
            self._insiders.restore(stored_under(saved, "insider."))

    def _craft(self, call: Call, replica: Replica, feed: Feed) -> list[Payload]:
        method, width = self._method, self._method.width(call)
        rows: Floats | None = None

        def seen_by_rule(answers: list[Payload]) -> Floats:
            nonlocal rows
            if rows is None:
                rows = np.empty((len(feed.slots) + len(self._slots), width), method.dtype)
                rows[: len(feed.slots)] = feed.honest
            for row, answer in zip(rows[len(feed.slots) :], answers, strict=True):
                reconstruct(row, feed.base, method.uplink(call, self._first), answer)
            return rows

        def defence(candidate: Floats) -> Floats:
            return self._shadow.aggregate(call, feed, seen_by_rule(encode(candidate)))

        encode, own = partial(self._encode, call, feed), self._insiders.rows(call, replica, feed)
        view = View(
            round=call.round,
            size=width,
            dtype=method.dtype,
            honest=feed.honest,
            slots=feed.slots,
            coordinates=method.columns(call),
            dimension=method.dimension,
            seed=derive(self._secret, "attack", call.round),
            defence=defence,
            attackers=self._slots,
            model=_read_only(to_host(replica.x)),
            own=np.broadcast_to(own, (len(self._slots), width)) if len(own) else own,
            run_seed=derive(self._secret, "run", 0),
            detectors=lambda: self._shadow.detectors(call),
        )
        answers = encode(self.attack.craft(view))
        if self._follows_defence:
            self._shadow.learn(call, feed, seen_by_rule(answers))
        return answers

    def _encode(self, call: Call, feed: Feed, target: Floats) -> list[Payload]:
        """For each attacker, what brings the server closest to its row of `target`."""
        method, count, target = self._method, len(self._slots), np.asarray(target)
        encoding = method.uplink(call, self._first)
        widths = method.width(call), encoding.count
        if target.shape[:-1] not in ((), (count,)) or (target.shape or [0])[-1] not in widths:
            raise UserError(
                f"attack {method.config.attack.name!r} must craft {widths[0]} numbers, or a row of "
                f"them for each of the {count} attackers, but gave shape {target.shape}"
            )
        wanted = np.asarray(target if feed.base is None else target - feed.base, method.dtype)
        # A mirror with error feedback makes up for rounding, and random rounding can unsettle it.
        exact = encoding.codec.lossless or (method.error_feedback and method.mirror_rate > 0)
        randomly = self.attack.rounding == "unbiased" and not exact
        rng = generator(derive(self._secret, "rounding", call.round)) if randomly else None

        def encoded(row: Floats) -> Payload:
            values = row if len(row) == encoding.count else take(row, encoding.coordinates)
            return encoding.codec.encode(values, rng)

        if wanted.ndim == 1 and not randomly:
            return [encoded(wanted)] * count
        return [encoded(row) for row in np.broadcast_to(wanted, (count, wanted.shape[-1]))]

    @cached_property
    def _shadow(self) -> Shadow:
        # Only attacks that consult the defence need the rules, and with them the compiler.
        from byzmarina.adversary.shadow import Shadow

        return Shadow(self._method)


def _read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view
