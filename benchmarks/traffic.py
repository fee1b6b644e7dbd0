"""Socket bytes, up plus down, to a given accuracy: compressed methods against dense ones.

Arguments choose among the parts: default, iid, slow_link and a9a.
"""

import itertools
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.cluster import Cluster, read_rounds
from benchmarks.relay import Relay
from benchmarks.runs import A9A, PAPER, ROOT, Table, changed, train
from benchmarks.tables import print_table
from byzmarina.settings import read_toml

SEEDS, TARGET, LINK = (0, 1, 2), 0.85, 10e6
DENSE_STEPS = (0.2, 0.4, 0.8, 1.2, 1.6)

EXAMPLE = changed(
    read_toml(ROOT / "examples" / "fashion-mnist.toml"), "cluster.slots_per_process=8"
)
DEFAULT = changed(EXAMPLE, "attack.name=none output.evaluate_every=50")
IID = changed(EXAMPLE, "task.partition=iid") | {
    "aggregator": {"name": "trimmed-mean", "pre": ["nnm"]},
    "attack": {"name": "alie"},
}

Lines = list[Table]


def reached(lines: Lines) -> Table | None:
    return next((line for line in lines if (line.get("accuracy") or 0) >= TARGET), None)


def rounds_to_target(lines: Lines) -> float:
    return line["round"] if (line := reached(lines)) else math.inf


def megabytes(line: Table | None) -> float:
    return sum(line["bytes"][way]["socket"] for way in ("up", "down")) / 1e6 if line else math.inf


def fastest_step(settings: Table) -> float:
    """Chosen in process, which gives the same model as gRPC does."""

    def rounds(step: float, seed: int) -> float:
        own = changed(settings, f"seed={seed} method.step_size={step} rounds=600")
        try:
            return rounds_to_target(train(own, "inprocess")[1])
        except RuntimeError:
            return math.inf

    return min(DENSE_STEPS, key=lambda step: median(rounds(step, seed) for seed in SEEDS))


def compare(title: str, sides: dict[str, Table]) -> None:
    """The savings are against the first side."""
    rows, costs = [], []
    for name, settings in sides.items():
        runs = [train(changed(settings, f"seed={seed}"))[1] for seed in SEEDS]
        costs.append(median(megabytes(reached(lines)) for lines in runs))
        rounds = ", ".join(f"{rounds_to_target(lines):g}" for lines in runs)
        accuracies = ", ".join(f"{lines[-1]['accuracy']:.1%}" for lines in runs)
        in_all = f"{median(megabytes(lines[-1]) for lines in runs):,.1f}"
        saving = f"{costs[0] / costs[-1]:,.0f}×"
        rows.append([name, rounds, f"{costs[-1]:,.2f}", saving, accuracies, in_all])
    head = [title, "Rounds to 85%", "MB to 85%", "Saving", "Final accuracy", "MB in all"]
    print_table(head, rows)


def default() -> None:
    """The default for networks against its own dense form, with nothing tuned and no attack."""
    dense = changed(DEFAULT, "compressor.name=none")
    compare("Dirichlet(1)", {"Dense form": dense, "The default": DEFAULT})


def iid() -> None:
    """Local steps against dense momentum at its best step, under attack."""
    dense = changed(IID, "method.name=momentum rounds=1000 output.evaluate_every=25")
    step = fastest_step(dense)
    ours = changed(IID, "method.name=local-steps local.steps=100 rounds=12 output.evaluate_every=1")
    dense = changed(dense, f"method.step_size={step}")
    compare("iid", {f"momentum, step {step}": dense, "local-steps": ours})


def seconds_on_slow_links(settings: Table, seed: int) -> float:
    """Each worker has a link of its own."""
    with (
        TemporaryDirectory() as name,
        Cluster(Path(name), changed(settings, f"seed={seed}")) as cluster,
    ):
        cluster.start_server()
        cluster.wait_for_round(0)
        with closing(Relay(cluster.port, LINK)) as relay:
            cluster.start_client(0, slots=10, port=relay.port)
            for number in itertools.count(50, 50):
                cluster.wait_for_round(number)
                if line := reached(read_rounds(cluster.out)):
                    return float(line["seconds"])
                if cluster.round() < number:
                    break
    return math.inf


def slow_link() -> None:
    dense = changed(DEFAULT, "compressor.name=none")
    # The dense runs spend nearly all their time waiting for their links, so they run side by side.
    with ThreadPoolExecutor(len(SEEDS)) as pool:
        theirs = median(pool.map(lambda seed: seconds_on_slow_links(dense, seed), SEEDS))
    ours = median(seconds_on_slow_links(DEFAULT, seed) for seed in SEEDS)
    head = ["10 Mbit/s a worker", "Dense form", "The default", "Ratio"]
    print_table(head, [["Seconds to 85%", f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}×"]])


def a9a() -> None:
    rows = []
    for method in ("byz-page", "byz-vr-marina"):
        arrivals = []
        for seed in SEEDS:
            summary, lines = train(
                changed(PAPER, f"seed={seed} method.name={method} attack.name=alie")
            )
            close = summary["optimum"] + 1e-9
            arrivals.append(next(line for line in lines if line.get("objective", 1) < close))
        totals = [
            median(line["bytes"]["up"][level] + line["bytes"]["down"][level] for line in arrivals)
            for level in ("payload", "message", "socket")
        ]
        rounds = median(line["round"] for line in arrivals)
        rows.append([method, f"{rounds:,}", *(f"{total / 1e6:.2f}" for total in totals)])
    print_table(
        ["a9a to a gap of 1e-9", "Rounds", "Payload, MB", "Message, MB", "Socket, MB"], rows
    )


if __name__ == "__main__":
    for part in [default, iid, slow_link] + [a9a] * A9A.exists():
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
