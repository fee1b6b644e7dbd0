"""Draws the README's picture: accuracy under attack, beside plain PyTorch with no attack.

python examples/studies/headline.py docs/figures/headline.png
"""

import sys
from tempfile import TemporaryDirectory

import models
import plain_pytorch
import torch
from matplotlib.figure import Figure

import byzmarina

SEED = 1
COMMON = {
    "seed": SEED,
    "cluster": {"workers": 10},
    "task": {"name": "mlp", "data": models.IMAGES, "partition": "dirichlet"},
    "output": {"evaluate_every": 50, "report": False},
}
DRIFT, ADAM = {"attack": {"name": "drift"}}, {"optimizer": {"name": "adamw"}}
LINES = {
    "byzmarina": DRIFT,
    "CAF": DRIFT | ADAM | {"aggregator": {"name": "caf"}},
    "NNM and trimmed mean": DRIFT | ADAM | {"aggregator": {"name": "trimmed-mean", "pre": ["nnm"]}},
    "No defence": DRIFT | ADAM | {"aggregator": {"name": "mean"}},
}


def curve(settings: dict[str, object]) -> dict[float, float]:
    points: dict[float, float] = {}

    def note(figures: dict[str, float]) -> None:
        points[figures["round"]] = 100 * figures["accuracy"]

    with TemporaryDirectory() as folder:
        byzmarina.run(COMMON | settings, folder, engine="inprocess", callback=note)
    return points


if __name__ == "__main__":
    figure = Figure((7, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, settings in LINES.items():
        points = curve(settings)
        axes.plot(points.keys(), points.values(), label=f"{name}: {points[max(points)]:.1f}%")
    torch.manual_seed(SEED)
    plain = 100 * plain_pytorch.train(models.mlp(), 0.008, 320, 2000)[1]
    axes.axhline(
        plain, color="black", linestyle=":", label=f"Plain PyTorch, no attack: {plain:.1f}%"
    )
    axes.set(xlabel="Round", ylabel="Test accuracy, %", xlim=(0, 2000), ylim=(0, 100))
    figure.suptitle("Fashion-MNIST, while 2 of 10 workers push the model one way")
    figure.legend(loc="outside right center", frameon=False, fontsize="small")
    figure.savefig(sys.argv[1], dpi=130)
