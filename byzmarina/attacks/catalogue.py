"""The attacks by name, as the engines run them."""

import numpy as np

from byzmarina.arrays import Array
from byzmarina.attacks import backdoors, drifts, evaders, published, searching, vectors
from byzmarina.attacks.base import Attack, View
from byzmarina.attacks.mimicry import Mimic
from byzmarina.config import AttackConfig, Config, plugins

_CONSTANTS = {"nan": vectors.nan, "inf": vectors.inf, "huge": vectors.huge}


class MinMax(Attack):
    """Goes as far as the honest vectors' diameter allows."""

    consults_defence = False

    def craft(self, view: View) -> Array:
        return vectors.min_max(view.honest)


class MinSum(Attack):
    """Goes as far as the honest vectors' sums of squared distances allow."""

    consults_defence = False

    def craft(self, view: View) -> Array:
        return vectors.min_sum(view.honest)


class Gaussian(Attack):
    """Normal noise, the same from every attacker."""

    kind = "blind"

    def craft(self, view: View) -> Array:
        return vectors.gaussian(np.empty(view.size, view.dtype), self.config.scale, view.seed)


class Constant(Attack):
    """The value that the attack is named after, in every coordinate."""

    kind = "blind"

    def craft(self, view: View) -> Array:
        return _CONSTANTS[self.config.name](np.empty(view.size, view.dtype))


class BitFlip(Attack):
    """Follows the protocol on the negated loss."""

    kind = "negated"


class LabelFlip(Attack):
    """Follows the protocol on flipped labels."""

    kind = "relabelled"


class WrongLength(Attack):
    """Sends an update that is too short."""

    kind = "truncated"


class Silent(Attack):
    """Sends nothing."""

    kind = "silent"


ATTACKS: dict[str, type[Attack]] = {
    # No slot runs "none": it has no attackers.
    "none": Silent,
    "alie": searching.Alie,
    "ipm": searching.Ipm,
    "mimic": Mimic,
    "min-max": MinMax,
    "min-sum": MinSum,
    "gaussian": Gaussian,
    **dict.fromkeys(_CONSTANTS, Constant),
    "bit-flip": BitFlip,
    "label-flip": LabelFlip,
    "wrong-length": WrongLength,
    "silent": Silent,
    "level": drifts.Level,
    "drift": drifts.Drift,
    "insider": drifts.Insider,
    "one-sided-alie": drifts.OneSidedAlie,
    "bursts": drifts.Bursts,
    "sleeper": drifts.Sleeper,
    "turns": drifts.Turns,
    "veering": drifts.Veering,
    "poisoned-fl": published.PoisonedFl,
    "rop": published.Rop,
    "fang": published.Fang,
    "hidra": published.Hidra,
    "backdoor": backdoors.Backdoor,
    "scaled-backdoor": backdoors.ScaledBackdoor,
    "hidden-backdoor": backdoors.HiddenBackdoor,
    "evader": evaders.Evader,
    "inside-evader": evaders.InsideEvader,
    "reversal": evaders.Reversal,
    "decoy": evaders.Decoy,
    "evading-backdoor": evaders.EvadingBackdoor,
    "framing": evaders.Framing,
}


def make_attack(config: AttackConfig, workers: int, byzantine: int) -> Attack:
    """The attack that `config` names, on a cluster of `workers` that tolerates `byzantine`."""
    return plugins.lookup(config.name, ATTACKS, Attack, "attack.name")(config, workers, byzantine)


def configured_attack(config: Config) -> Attack:
    return make_attack(config.attack, config.cluster.workers, config.cluster.byzantine)


def subscribers(config: Config) -> range:
    """The slots that see the honest vectors before they answer."""
    workers = config.cluster.workers
    return range(config.honest if configured_attack(config).kind == "crafted" else workers, workers)
