"""What local steps save and what they cost. docs/local-steps.md has the results.

Arguments choose among the parts: transformer and attacks. The first draws runs/frontier.png.
"""

import sys
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.runs import FASHION_MNIST, ROOT, Table, changed, train
from benchmarks.tables import print_table

STEPS, HONEST = 600, 4
TUNING_SEED, REPORTED_SEED = 0, 1
TEXT: Table = {
    "code": str(ROOT),
    "cluster": {"workers": HONEST, "byzantine": 1, "slots_per_process": HONEST, "grace": 300.0},
    "task": {"name": "benchmarks.text_model:make"},
    "method": {"batch_size": 2},
    "checkpoint": {"enabled": False},
    "output": {"evaluate_every": STEPS, "tensorboard": False},
}
DRIFT = f"cluster.workers={HONEST + 1} cluster.byzantine=1 attack.name=drift attack.direction=signs"
UNDEFENDED = "cluster.byzantine=0"
NO_INNER_MOMENTUM = "local.options.betas=[0.0,0.99]"


class Recipe(NamedTuple):
    """A method, the one change besides its step that it may try, and its local steps to report."""

    name: str
    settings: str
    other_try: str
    local_steps: tuple[int, ...] = (1,)


RECIPES = [
    Recipe("dense AdamW", f"compressor.name=none {UNDEFENDED}", "optimizer.beta1=0.7"),
    Recipe("masked-gradient", "method.name=masked-gradient", "optimizer.beta1=0.7"),
    Recipe("local-steps", "method.name=local-steps", "optimizer.beta1=0.3", (5, 300)),
    Recipe(
        "diloco",
        f"method.name=diloco {UNDEFENDED}",
        f"{NO_INNER_MOMENTUM} optimizer.beta1=0.6",
        (30,),
    ),
    Recipe("sparseloco", f"method.name=sparseloco {UNDEFENDED}", NO_INNER_MOMENTUM, (30, 10)),
]


class Point(NamedTuple):
    """One run's test loss, and an honest slot's socket bytes in both directions."""

    loss: float
    megabytes: float


def lasting(settings: Table, local_steps: int) -> Table:
    """Every run sees the same number of tokens."""
    local = f"local.steps={local_steps}" if local_steps > 1 else ""
    return changed(settings, f"rounds={STEPS // local_steps}", local)


def tuned(recipe: Recipe) -> Table:
    """The best of four tries: two steps, a third beyond the better one, and the recipe's own."""
    local_steps, losses = recipe.local_steps[0], dict[str, float]()
    key = "local.step_size" if local_steps > 1 else "method.step_size"

    def best_after(change: str) -> str:
        settings = changed(TEXT, recipe.settings, change, f"seed={TUNING_SEED}")
        summary = train(lasting(settings, local_steps), "inprocess")[0]
        losses[change] = summary["metrics"]["test_loss"]
        print(f"{recipe.name}, {change}: {losses[change]:.3f}", file=sys.stderr)
        return min(losses, key=losses.__getitem__)

    best_after(f"{key}=0.003")
    further = 0.012 if best_after(f"{key}=0.006") == f"{key}=0.006" else 0.0015
    best = best_after(f"{best_after(f'{key}={further}')} {recipe.other_try}")
    return changed(TEXT, recipe.settings, best, f"seed={REPORTED_SEED}")


def slot_bytes(summary: Table, level: str, ways: tuple[str, ...] = ("up", "down")) -> float:
    return float(sum(mean(summary["slot_bytes"][way][level][:HONEST]) for way in ways))


def clean_and_attacked(settings: Table) -> tuple[Point, Point]:
    """The attacked run goes over gRPC, and tells what sockets add to the payloads of both.

    DiLoCo and SparseLoCo have transports of their own, and are charged for their payloads alone.
    """
    method = settings["method"].get("name")
    is_peer = method in ("diloco", "sparseloco")
    clean = train(settings, "inprocess")[0]
    attacked = train(changed(settings, DRIFT), "inprocess" if is_peer else "grpc")[0]
    framing = 0 if is_peer else slot_bytes(attacked, "socket") - slot_bytes(attacked, "payload")

    def point(summary: Table) -> Point:
        payload = slot_bytes(summary, "payload")
        if method == "sparseloco":
            # As deployed: a peer uploads its message once, and downloads each of the others'.
            payload = slot_bytes(summary, "payload", ("up",)) * len(summary["attendance"])
        return Point(summary["metrics"]["test_loss"], (payload + framing) / 1e6)

    points = point(clean), point(attacked)
    print(points, f"framing {framing:.0f} bytes, named {attacked['suspects']}", file=sys.stderr)
    return points


def draw(results: dict[tuple[str, int], tuple[Point, Point]], path: Path) -> None:
    figure = Figure((9, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for side, (axes, title) in enumerate(zip(panels, ["No attack", "Under drift"], strict=True)):
        for recipe, marker in zip(RECIPES, "sDo^v", strict=True):
            losses, sizes = zip(
                *(results[recipe.name, steps][side] for steps in recipe.local_steps), strict=True
            )
            axes.plot(sizes, losses, marker=marker, linestyle=":", label=recipe.name)
        axes.set(title=title, xscale="log", xlabel="Socket MB of one slot, both ways")
        axes.grid(color="0.9")
    panels[0].set_ylabel("Test loss, nats a byte")
    panels[0].legend()
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90)


def transformer() -> None:
    results = {}
    for recipe in RECIPES:
        settings = tuned(recipe)
        for steps in recipe.local_steps:
            results[recipe.name, steps] = clean_and_attacked(lasting(settings, steps))
    dense = results[RECIPES[0].name, 1][0]
    rows = [
        [
            *(name, str(steps), f"{clean.megabytes:,.2f}"),
            f"{dense.megabytes / clean.megabytes:,.0f}×",
            *(f"{clean.loss:.3f}", f"{clean.loss / dense.loss - 1:+.1%}"),
            *(f"{attacked.megabytes:,.2f}", f"{attacked.loss:.3f}"),
        ]
        for (name, steps), (clean, attacked) in results.items()
    ]
    head = ["Method", "Local steps", "MB", "Saving", "Test loss", "Against dense"]
    print_table([*head, "MB under drift", "Loss under drift"], rows)
    draw(results, ROOT / "runs" / "frontier.png")


def attacks() -> None:
    """`local-steps` with its defaults, on the split where honest slots differ."""
    settings = changed(
        {"task": {"name": "mlp", "data": str(FASHION_MNIST), "partition": "dirichlet"}},
        f"seed={REPORTED_SEED} cluster.workers=10 cluster.byzantine=2 local.steps=5",
        "output.evaluate_every=400 checkpoint.enabled=false",
    )
    rows = []
    for attack in [
        "none",
        "drift attack.strength=-0.6",
        "drift attack.strength=-0.2",
        "insider attack.strength=0.1",
        "one-sided-alie",
        "evader",
    ]:
        summary, lines = train(changed(settings, f"attack.name={attack}"), "inprocess")
        honest = lines[-1]["scores"][: 10 if attack == "none" else 8]
        scores, named = f"{min(honest):.0f} to {max(honest):.0f}", summary["suspects"] or "nobody"
        name = attack.replace("attack.strength=", "")
        rows.append([name, f"{summary['accuracy']:.1%}", scores, str(named)])
    print_table(["Attack", "Accuracy", "Honest scores", "Named"], rows)


if __name__ == "__main__":
    for part in [transformer, attacks]:
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
