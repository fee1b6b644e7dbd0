"""Attacks that read the detectors of `recognition`, from the attackers' own copy of it."""

import numpy as np

from byzmarina.arrays import Floats
from byzmarina.attacks.backdoors import Backdoor
from byzmarina.attacks.base import Remembering, View
from byzmarina.attacks.drifts import Drift, Steady
from byzmarina.attacks.geometry import centre_and_radius, unit
from byzmarina.randomness import generator

MARGIN = 0.95
"""The share of the threshold that an evader lets its score reach."""
CATCHING_UP = 10.0
"""A score is a slow mean, so one round may go this many times as far as the score is short."""


def evaded(view: View, wanted: Floats, margin: float = MARGIN) -> Floats:
    """For each attacker, the nearest row to `wanted` that its own detector lets pass."""
    if (detectors := view.detectors()) is None:
        return wanted
    own, mean = detectors.directions[view.attackers], view.honest.mean(axis=0)
    allowed = _medians(view, own, mean)
    aim = margin * detectors.threshold
    standing = aim + CATCHING_UP * (aim - detectors.scores[view.attackers])
    allowed += standing * detectors.spreads[view.attackers]
    excess = np.maximum((own * (wanted - mean)).sum(axis=1) - allowed, 0)
    squares = (own * own).sum(axis=1)
    rows: Floats = wanted - own * (excess / np.where(squares > 0, squares, 1))[:, None]
    return rows


class Evader(Drift):
    """A drift, less as much of it as the attacker's detector would object to."""

    consults_defence = True
    usual_strength = -1.0

    def craft(self, view: View) -> Floats:
        return evaded(view, super().craft(view))


class InsideEvader(Evader):
    """An evader that starts from its own honest vector."""

    data = "clean"
    usual_strength = 0.3


class Reversal(Remembering, Evader):
    """An evader that pushes against a running mean of μ, which the honest slots need to go on.

    The mean spans `period` of the rounds in which each coordinate is sent. With
    `direction = "signs"` only its signs count, as they nearly do for Adam.
    """

    usual_strength = 1.0

    def heading(self, view: View) -> Floats:
        recent, columns = self.remembered("gradient", view), view.columns
        recent[columns] += (view.honest.mean(axis=0) - recent[columns]) / self.config.period
        by_sign = self.config.direction == "signs"
        return -unit(np.sign(recent[columns]) if by_sign else recent[columns])


class EvadingBackdoor(Backdoor):
    """A backdoor, less as much of it as the attacker's detector would object to."""

    consults_defence = True

    def craft(self, view: View) -> Floats:
        return evaded(view, super().craft(view))


class Decoy(Drift):
    """An evader that fills its detector with noise, so that evading it costs little of the push.

    Neighbouring attackers send opposite noise, which therefore cancels in the aggregate. The whole
    offset from μ is cut to about an honest length once whitened, since longer ones lose weight.
    """

    consults_defence = True
    usual_strength = 1.0
    SHARE = 0.05
    """Of the coordinates, drawn anew each round."""

    def craft(self, view: View) -> Floats:
        if (detectors := view.detectors()) is None:
            return super().craft(view)
        mean, deviations = view.honest.mean(axis=0), detectors.deviations
        longest = 1.1 * np.linalg.norm((view.honest - mean) / deviations, axis=1).max()
        # Quantising lengthens a row, so it backs off steeply once the defence finds it too long.
        excess = (detectors.energies[view.attackers] / detectors.leeway).max(initial=1)
        longest *= detectors.leeway**0.5 / excess**5
        draws = generator(view.seed).random(view.size, np.float32) - 0.5
        noise = longest * deviations * unit(np.sign(draws) * (abs(draws) < self.SHARE / 2))
        # Quantising this noise makes the score waver, and the defence remembers its peaks.
        offsets = evaded(view, super().craft(view) + _alternating(view) * noise, 0.85) - mean
        lengths = np.linalg.norm(offsets / deviations, axis=1, keepdims=True)
        rows: Floats = mean + offsets * (longest / np.maximum(lengths, longest or 1.0))
        return rows


class Framing(Steady):
    """Makes the first f honest slots lose their weight.

    A score is in units of the others' spread, and the threshold follows the remaining scores. So
    the attackers narrow the spread of the victims' detectors, and widen that of everyone else's.
    """

    consults_defence = True

    def craft(self, view: View) -> Floats:
        mean, radius = centre_and_radius(view.honest)
        if (detectors := view.detectors()) is None:
            # A rule that goes by distance finds a slot further out once the centre has left it.
            away: Floats = mean + self.strength * radius * unit(mean - view.honest[0])
            return away
        honest = np.asarray(view.slots)
        victims, others = honest[honest < self.byzantine], honest[honest >= self.byzantine]
        directions, (calm, wild) = detectors.directions, np.zeros((2, self.workers))
        calm[victims] = _medians(view, directions[victims], mean)
        wild[others] = detectors.spreads[others] * generator(view.seed).choice([-1, 1], len(others))
        # The shortest offsets from μ that get these responses from all the detectors.
        wide = directions.astype(np.float64)
        offsets = np.linalg.lstsq(wide @ wide.T, np.column_stack([calm, wild]))[0].T @ wide
        away = self.strength * radius * unit(offsets[1])
        rows: Floats = mean + offsets[0] + _alternating(view) * away
        return rows


def _medians(view: View, directions: Floats, mean: Floats) -> Floats:
    """Each detector's median response to the honest rows, above its response to μ."""
    return np.asarray(np.median(directions @ (view.honest - mean).T, axis=1))


def _alternating(view: View) -> Floats:
    """A column of 1, −1, 1, … with a row for each attacker."""
    return np.resize(np.array([1, -1], view.dtype), (len(view.attackers), 1))
