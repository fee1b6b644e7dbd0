"""What `recognition` makes of its detectors' responses: scores, trust and suspects."""

from typing import NamedTuple

import numpy as np

from byzmarina.aggregators.kernels.detection import grams
from byzmarina.arrays import Array, Floats, Indices, State

MARGIN = 1.15
"""A threshold is this many times the (f+1)-th highest figure."""
LEAST_FIGURE = 0.5
"""Or this many times this, so that slots which are all alike are not ranked by their noise."""
NAMED, LEAST_NAMED = 2.75, 7.0
"""A slot becomes a suspect at this many thresholds, if its score has also reached the second.

By choosing their responses, attackers can about double one honest score against the others.
The first rounds' scores are all small, and their ratios are mostly chance.
"""
LATEST_KNEE, KNEE_SHARE = 8.0, 1 / 3
"""Trust falls as 1/score, and steeply from a knee: this share of the threshold, in thresholds.

It is at least `NAMED`, and early because a hundredth of a slot's weight can teach a backdoor. But
where sites differ much, an honest one would then go unfitted, stand out more, and so be lost.
"""
SCORE_RATE, NOISE_RATE = 0.03, 0.05
"""How much of a round goes into the running means of a detector's responses and of its noise."""
PARDON, SUSPECTS_PARDON = 0.999, 0.9999
"""Scores, and a suspect's guilt, fall by at most these factors a round: a pause clears nothing."""
SETTLING = 3
"""Over this many passes after the first, responses come to count in full.

Sites differ most at the untrained model, and a threshold from then would be remembered for long.
"""
FURTHEST = 16.0
"""One round counts for at most this many thresholds, since honest responses have heavy tails."""
FADINGS = np.array([0.2, 0.03])
"""How much a slot's two sums of recent rows forget in a pass over the coordinates."""
MOST_PERSISTENT = 0.25
"""Persistence counts up to this share of what f equal, constant rows would reach.

Sites that suffer from an attack come that far too, and must keep the weight to push back.
"""
UNLIKE, MOST_LEEWAY = (25.0, 35.0), 3.0
"""Between these thresholds of the scores, the limits of energy and persistence grow by this factor.

Where sites differ that much, one that loses weight goes unfitted. Its rows then grow longer and
steadier, and it would lose more. Where they differ less, leeway helps attackers as much as them.
"""

BY_SLOT = ("rounds", "noise", "signal", "scores", "alone", "guilt", "energy")


class Peers(NamedTuple):
    """The slots among which thresholds are set, and how many of them may be attackers."""

    slots: Indices
    byzantine: int

    def threshold(self, figures: Floats) -> Array:
        """At most f peers pass it, and f attackers cannot lift it above what the honest allow."""
        ranked = np.sort(figures[self.slots], axis=0)
        return MARGIN * np.maximum(ranked[-self.byzantine - 1], LEAST_FIGURE)


class Reputation:
    """A view of the figures that a state holds for each slot. An absent slot's stand still."""

    def __init__(self, state: State, workers: int) -> None:
        """Slots that are new are added to `state` as new arrays, so a shallow copy protects it."""
        state.setdefault("threshold", np.zeros(1))
        for name, axes in [*((name, 1) for name in BY_SLOT), ("standing", 2)]:
            state[name] = _with_room(state.get(name, np.zeros((0,) * axes)), workers, axes)
        state["persistence"] = _with_room(state.get("persistence", np.zeros((0, 2, 2))), workers)
        self._state = state

    def seen(self) -> Indices:
        return np.flatnonzero(self._state["rounds"])

    def suspects(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self._state["guilt"] > 1).tolist())

    def threshold(self, peers: Peers) -> float:
        """Of the scores. It tells how much the sites differ."""
        return float(peers.threshold(self._state["scores"]))

    def excess(self, peers: Peers) -> Floats:
        """Each slot's score in thresholds, or its guilt if that is more, and at least 1."""
        state = self._state
        excess: Floats = np.maximum(state["scores"] / self.threshold(peers), state["guilt"])
        return excess.clip(min=1)

    def trust(self, peers: Peers) -> Floats:
        """The factor on each slot's weight.

        A slot's noise enters its detector, so sending the opposite later hides a push, and the
        more noise, the larger the push. Hence rows of unusual whitened energy count less too.
        """
        excess, threshold = self.excess(peers), self.threshold(peers)
        energy, persistence = (
            figures / (leeway(threshold) * peers.threshold(figures))
            for figures in (self._state["energy"], self._state["persistence"])
        )
        restraint = 1 / np.maximum(energy**2, persistence.max(axis=(1, 2))).clip(min=1)
        knee = np.clip(KNEE_SHARE * threshold, NAMED, LATEST_KNEE)
        trust: Floats = np.minimum((knee / np.maximum(excess, knee)) ** 8 / excess, restraint)
        return trust

    def pardon(self, slots: Indices) -> None:
        self._state["scores"][slots] *= PARDON
        self._state["alone"][slots] *= PARDON
        self._state["guilt"][slots] *= SUSPECTS_PARDON

    def follow(self, slots: Indices, sketches: Floats, share: float, f: int, peers: Peers) -> None:
        """Measures how far each slot's recent rows add up: 1 for noise of the usual energy.

        A detector learns from the whole run, so a push that turns every few passes outruns it.
        The rows hold `share` of the coordinates, and are sketched both plain and whitened: a push
        on a few coordinates would hide in the variance that it causes there itself.
        """
        state, rows = self._state, sketches.swapaxes(0, 1)[:, :, None]
        usual = np.sort(np.einsum("...k,...k", rows, rows), axis=0)[-f - 1]
        if not usual.all():
            return
        kept = ((1 - FADINGS) ** share).astype(rows.dtype)
        empty = np.zeros((0, 2, len(FADINGS), rows.shape[-1]), rows.dtype)
        sums = state["recent"] = _with_room(state.get("recent", empty), len(state["rounds"]))
        recent = sums[slots]
        recent *= kept[:, None]
        recent += rows / np.sqrt(usual)[..., None]
        sums[slots] = recent
        n = len(slots)
        products = grams(np.ascontiguousarray(recent.reshape(n, -1, rows.shape[-1]).swapaxes(0, 1)))
        likeness = (1 - kept**2)[:, None, None] * products.reshape(2, -1, n, n)
        together = _with_allies(likeness, peers.byzantine, np.arange(n))[1]
        most = MOST_PERSISTENT * peers.byzantine * 2 / FADINGS
        figures = np.minimum(together.transpose(2, 0, 1), most)
        state["persistence"][slots] += NOISE_RATE * (figures - state["persistence"][slots])

    def record(
        self, slots: Indices, responses: Floats, spread: Floats, energy: Floats, peers: Peers
    ) -> None:
        """`responses[i, j]` is detector i's to row j, and `spread[i]` its noise on the others."""
        state, pairs = self._state, np.ix_(slots, slots)
        noise, threshold = state["noise"][slots], state["threshold"][0]
        # A detector is zero on coordinates that it has not seen, which says nothing of its noise.
        state["rounds"][slots] += spread > 0
        rate = np.maximum(NOISE_RATE, 1 / state["rounds"][slots].clip(min=1))
        state["noise"][slots] += rate * (spread - noise)
        state["energy"][slots] += SCORE_RATE * (energy.clip(max=FURTHEST) - state["energy"][slots])
        standing = responses / (np.maximum(noise, spread) + 1e-12)[:, None]
        # One round far against a detector must not buy many rounds along it.
        standing = standing.clip(-max(threshold, 3), FURTHEST * max(threshold, 1))
        standing *= np.clip((state["passes"][0] - 1) / SETTLING, 0, 1)
        state["standing"][pairs] += SCORE_RATE * (standing - state["standing"][pairs])

        # Pushes that agree add up, so k slots with one bias each score √k times as much.
        own, with_allies = _with_allies(state["standing"][slots], peers.byzantine, slots)
        state["signal"][slots] = together = np.sqrt(own * with_allies)
        self.pardon(slots)
        state["scores"][slots] = np.maximum(together, state["scores"][slots])
        state["alone"][slots] = alone = np.maximum(own, state["alone"][slots])
        state["threshold"][0] = self.threshold(peers)
        # Others can raise a slot's score by copying it, so it is named only for its own part.
        excess = alone / peers.threshold(state["alone"])
        # If f others are trusted still less, they may be framing it.
        trust = self.trust(peers)
        least = trust[slots] < np.sort(trust[peers.slots])[peers.byzantine]
        guilt = np.where((excess > NAMED) & (alone > LEAST_NAMED) & least, NAMED, 0)
        state["guilt"][slots] = np.maximum(guilt, state["guilt"][slots])


def leeway(threshold: float) -> float:
    """The factor on the limits of energy and persistence, at this threshold of the scores."""
    return float(np.interp(threshold, UNLIKE, (1, MOST_LEEWAY)))


def _with_room(figures: Floats, workers: int, axes: int = 1) -> Floats:
    """With zeros for new slots, along the first `axes` axes."""
    if (new := workers - len(figures)) <= 0:
        return figures
    return np.pad(figures, [(0, new)] * axes + [(0, 0)] * (figures.ndim - axes))


def _with_allies(likeness: Floats, f: int, selves: Indices) -> tuple[Floats, Floats]:
    """Each row's figure for itself, in column `selves`, and that plus its f − 1 highest others."""
    likeness, own_places = likeness.clip(min=0), (..., np.arange(len(selves)), selves)
    own = likeness[own_places]
    likeness[own_places] = 0
    allies = -np.sort(-np.minimum(likeness, own[..., None]))[..., : max(f - 1, 0)]
    return own, own + allies.sum(axis=-1)
