"""What all figures share: style, a grid of panels, axes, and the way into the page."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from byzmarina.arrays import Floats
from byzmarina_cli.report.files import writing
from byzmarina_cli.report.markup import Markup, tag
from byzmarina_cli.report.measures import scaled

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"),
    *("#56b4e9", "#222222", "#8c6d31", "#6a3d9a", "#999999"),
)
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "byzmarina",
    "pdf.fonttype": 42,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.pad": 0,
    "ytick.major.pad": 0,
    "lines.linewidth": 1.4,
    "legend.frameon": False,
}
_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_CHARACTER = 0.072
"""Inches of width to allow for one character."""


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        yield


def shorten(text: str, limit: int) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def panels(
    titles: Sequence[str],
    columns: int,
    legend: Mapping[str, Artist],
    *,
    height: float = 2.1,
    left: float = 0.8,
    gap: float = 0.55,
) -> tuple[Figure, list[Axes]]:
    """A grid of panels under one legend. Sizes are fixed, since automatic layout is slow."""
    rows = math.ceil(len(titles) / columns)
    width = 13.0 if columns > 2 else 5.5 * columns + 1
    panel = (width - left - 0.3 - gap * (columns - 1)) / columns
    wrap = int((panel + gap / 2) / _CHARACTER)
    titles = [textwrap.fill(shorten(title, 3 * wrap - 10), wrap) for title in titles]
    above = 0.15 + 0.16 * max(len(title.splitlines()) for title in titles)
    names = [shorten(name, 70) for name in legend]
    across = max(1, int((width - 0.5) / (max(map(len, names), default=0) * _CHARACTER + 0.7)))
    top, below = 0.05 + 0.2 * math.ceil(len(names) / across), 0.5
    total = top + rows * (above + height + below)

    figure = Figure(figsize=(width, total))
    grid = []
    for index, title in enumerate(titles):
        row, column = divmod(index, columns)
        bottom = (rows - 1 - row) * (above + height + below) + below
        x = left + column * (panel + gap)
        axes = figure.add_axes((x / width, bottom / total, panel / width, height / total))
        axes.set_title(title)
        # Placing the labels by hand spares matplotlib from measuring every tick.
        axes.xaxis.set_label_coords(0.5, -0.25 / height)
        axes.yaxis.set_label_coords(-0.55 / panel, 0.5)
        grid.append(axes)
    if names:
        figure.legend(
            list(legend.values()), names, loc="upper center", ncols=across, borderaxespad=0.1
        )
    return figure, grid


def budget_axis(axes: Axes, title: str, largest: float, smallest: float | None = None) -> None:
    """Given `smallest`, the axis is for values that went through `decades`."""
    largest = largest if largest > 0 or smallest is not None else 1
    start = smallest or 0
    locator = MaxNLocator(5, integer=smallest is not None, steps=[1, 2, 5, 10])
    ticks = [tick for tick in locator.tick_values(start, largest) if start <= tick <= largest]
    axes.set_xticks(ticks, [scaled(tick if smallest is None else 10**tick) for tick in ticks])
    axes.set_xlim(start, largest + 0.02 * (largest - start))
    axes.set_xlabel(title)
    axes.grid(True, axis="x")


def decades(values: Floats, floor: float) -> Floats:
    """Values for `value_axis` on a logarithmic scale."""
    logarithms: Floats = np.log10(np.maximum(values, floor))
    return logarithms


def value_axis(axes: Axes, low: float, high: float, kind: str) -> None:
    """`kind` is "linear", "percent", or "log" for values that went through `decades`."""
    margin = 0.04 * (high - low) or 0.05 * max(abs(high), 1)
    low, high = low - margin, high + margin
    if kind == "log" and high - low < 2:
        low, high = math.floor(low), math.ceil(high)
    locator = MaxNLocator(5, integer=kind == "log", steps=[1, 2, 3, 4, 5, 10])
    ticks = [tick for tick in locator.tick_values(low, high) if low <= tick <= high]
    if kind == "log":
        labels = ["10" + str(round(tick)).translate(_SUPERSCRIPT) for tick in ticks]
    else:
        labels = [f"{100 * tick:.4g}%" if kind == "percent" else f"{tick:.4g}" for tick in ticks]
    axes.set_yticks(ticks, labels)
    axes.set_ylim(low, high)
    axes.grid(True, axis="y")


class Gallery:
    """Turns figures into inline SVG, and saves them too if it has a folder."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    def show(self, name: str, description: str, figure: Figure) -> Markup:
        if self.folder:
            for path in (self.folder / f"{name}.pdf", self.folder / f"{name}.png"):
                with writing(path):
                    figure.savefig(path, dpi=150)
        text = io.StringIO()
        nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text, format="svg", metadata=nothing)
        svg = text.getvalue()
        picture = Markup(re.sub(r"<[^>]*>(\n *)?", _compact, svg[svg.index("<svg") :]))
        return tag("figure", picture, role="img", **{"aria-label": description})


def _compact(match: re.Match[str]) -> str:
    """A tag without its unused name, its layout, and digits beyond a tenth of a point."""
    element = match[0].rstrip()
    if element.startswith("<g id="):
        return "<g>" if element.count('"') == 2 and element[-2] != "/" else element
    if element.startswith("<path d="):
        outline, rest = element.split('" ', 1)
        return re.sub(r"(?<=\.\d)\d+|\s+(?=[LMz]|$)|(?<=[LM]) ", "", outline) + '" ' + rest
    return element
