"""Where the definitions agree, the results match ByzFL's, ByzPy's and Flower's."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from byzmarina import aggregate, attacks
from byzmarina.aggregators import PRE_AGGREGATORS

pytestmark = pytest.mark.peers

HERE = Path(__file__).resolve().parent
CASES = [(11, 2, 40), (12, 2, 500), (7, 1, 3)]
EVERYONE = ["median", "trimmed-mean", "krum"]
RESEARCH = [*EVERYONE, "meamed", "geometric-median", "centered-clipping", "mda", "monna"]
SHARED = {
    "byzfl": [*RESEARCH, "mean", "nnm", "arc", "clip", "alie", "ipm"],
    "byzpy": [*RESEARCH, "smea", "cge", "nnm", "arc", "clip"],
    "flower": [*EVERYONE, "mean", "multi-krum", "bulyan"],
}
# ByzPy's median of an even count is the lower middle value.
ODD_COUNTS_ONLY = [("byzpy", "median"), ("byzpy", "meamed")]


def vectors(n, f, d):
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n, d)) * rng.uniform(0.5, 2, (n, 1)) + 1
    x[-f:] += 4
    return x


@pytest.fixture(scope="module")
def peer_results(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(HERE.parents[1])
        from benchmarks.peers import flower_python, research_python

    @cache
    def results(peer, n, f, d):
        folder = tmp_path_factory.mktemp(peer)
        np.save(folder / "in.npy", vectors(n, f, d))
        python = flower_python() if peer == "flower" else research_python()
        command = [python, HERE / "peer_results.py", peer, "in.npy", str(f), "out.npz"]
        subprocess.run(command, cwd=folder, check=True)
        return dict(np.load(folder / "out.npz"))

    return results


def ours(name, x, f):
    if name in ("alie", "ipm"):
        return getattr(attacks, name)(x)
    if name in PRE_AGGREGATORS:
        return aggregate(x, "trimmed-mean", f, [name], clip_norm=3.0)
    if name == "centered-clipping":
        return aggregate(x, name, f, start=np.zeros_like(x[0]), tau=3.0, iterations=2)
    return aggregate(x, name, f, trusted=2)


@pytest.mark.parametrize(
    ("peer", "name", "n", "f", "d"),
    [
        (peer, name, n, f, d)
        for peer, names in SHARED.items()
        for name in names
        for n, f, d in CASES
        if n % 2 or (peer, name) not in ODD_COUNTS_ONLY
    ],
)
def test_the_result_matches_the_peers(peer, name, n, f, d, peer_results):
    expected = peer_results(peer, n, f, d)[name]
    np.testing.assert_allclose(ours(name, vectors(n, f, d), f), expected, rtol=0, atol=1e-8)


def test_the_benchmark_runs():
    command = [sys.executable, "-m", "benchmarks.aggregation", "--quick", "--threads", "1"]
    printed = subprocess.check_output(command, cwd=HERE.parents[1], text=True)
    assert "| With tuned allocator |" in printed
    assert "| bucketing + median |" in printed
