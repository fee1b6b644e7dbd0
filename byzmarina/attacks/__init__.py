"""Attacks: plain functions for any array, and the `Attack` classes that the engines run."""

from byzmarina.attacks.base import Attack, Kind, View
from byzmarina.attacks.catalogue import ATTACKS, make_attack
from byzmarina.attacks.vectors import (
    alie,
    bit_flip,
    gaussian,
    huge,
    inf,
    ipm,
    label_flip,
    mimic,
    min_max,
    min_sum,
    nan,
    paper_z,
)

__all__ = [
    "ATTACKS",
    "Attack",
    "Kind",
    "View",
    "alie",
    "bit_flip",
    "gaussian",
    "huge",
    "inf",
    "ipm",
    "label_flip",
    "make_attack",
    "mimic",
    "min_max",
    "min_sum",
    "nan",
    "paper_z",
]
