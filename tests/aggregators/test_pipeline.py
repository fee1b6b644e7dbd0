"""What the server relies on: conditions, buckets, plug-ins, memory and the kernel cache."""

import math
import os
import subprocess
import sys
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import torch
from splitting import split_finely

from byzmarina import aggregate
from byzmarina.aggregators import RULES, Pipeline, PreAggregator, Rule, statistics, threads
from byzmarina.aggregators.device import DeviceRows
from byzmarina.config import AggregatorConfig
from byzmarina.errors import UserError

X = np.random.default_rng(0).normal(size=(9, 5000))


def pipeline(name="median", pre=(), **more):
    return Pipeline(AggregatorConfig(name=name, pre=list(pre), **more))


class Midrange(Rule):
    def aggregate(self, vectors, f):
        ranked = np.sort(np.asarray(vectors), axis=0)
        return self.options.get("scale", 1) * (ranked[f] + ranked[-1 - f]) / 2


class Signs(PreAggregator):
    def transform(self, vectors, f):
        return np.sign(vectors)


class Vandal(Rule):
    def aggregate(self, vectors, f):
        vectors[0] = 0


class Shapeless(Rule):
    def aggregate(self, vectors, f):
        return vectors


@pytest.mark.parametrize(
    ("name", "n", "f", "size"),
    [
        ("median", 5, 1, 2),
        ("median", 20, 5, 1),
        ("median", 20, 4, 2),
        ("median", 100, 10, 4),
        ("median", 10, 0, 1),
        ("krum", 5, 1, 1),
        ("krum", 40, 2, 5),
    ],
)
def test_the_default_bucket_size_is_the_largest_safe_one(name, n, f, size):
    assert pipeline(name, ["bucketing"]).bucket_size(n, f) == size
    assert pipeline(name).bucket_size(n, f) == 1


def test_buckets_shrink_when_workers_are_missing():
    defence = pipeline(pre=["bucketing"], bucket_size=2)
    defence.check(5, 1)
    assert [defence.bucket_size(n, 1) for n in (5, 4, 3)] == [2, 1, 1]
    assert [defence.admits(n, 1) for n in (3, 2, 0)] == [True, False, False]
    assert (defence(X[:4], 1, seed=0) == np.median(X[:4], axis=0)).all()


def test_a_strided_matrix_is_read_rightly_and_a_short_start_is_refused():
    assert (pipeline()(X[:, ::2], 1, seed=0) == np.median(X[:, ::2], axis=0)).all()
    with pytest.raises(UserError, match="start has shape"):
        pipeline("centered-clipping")(X, 1, seed=0, start=X[0, :5])


def test_monna_needs_its_trusted_slot():
    defence = pipeline("monna", trusted=7)
    assert defence.admits(3, 1, [2, 5, 7])
    assert not defence.admits(3, 1, [2, 5, 6])
    assert defence(np.array([[0.0], [4.0], [6.0]]), 1, seed=0, slots=[2, 5, 7])[0] == 5


@pytest.mark.parametrize(
    ("settings", "n", "f", "message"),
    [
        ({}, 4, 2, "n = 4 vectors and f = 2 Byzantine, median needs n ≥ 5"),
        ({"name": "krum"}, 5, 2, "n ≥ 6"),
        ({"name": "bulyan"}, 6, 1, "n ≥ 7"),
        ({"pre": ["bucketing"], "bucket_size": 2}, 20, 5, "n = 20, f = 5: .* 10 buckets.* use 1"),
        ({"name": "mda"}, 40, 10, "every subset"),
        ({"name": "smea"}, 1000, 400, "every subset"),
        ({"pre": ["nnm"]}, 5000, 1, "at most 4096"),
        ({"pre": ["clip"]}, 5, 1, "clip_norm"),
        ({"name": "monna"}, 5, 1, "aggregator.trusted"),
        ({"name": "monna", "trusted": 5}, 5, 1, "below n = 5"),
        ({"name": "monna", "trusted": 0, "pre": ["bucketing"]}, 5, 1, "trusted vector"),
        ({"name": "trimmed_mean"}, 5, 1, "did you mean 'trimmed-mean'"),
        ({"name": f"{__name__}:Signs"}, 5, 1, "must subclass"),
    ],
)
def test_an_unsound_defence_is_refused(settings, n, f, message):
    with pytest.raises(UserError, match=message):
        pipeline(**settings).check(n, f)


def test_buckets_are_a_uniform_shuffle_and_the_last_is_a_true_mean():
    defence = pipeline("mean", ["bucketing"], bucket_size=2)
    # On unit vectors the result shows each row's weight: 1/6 in a pair, and 1/3 alone.
    weights = np.array([defence(np.eye(5), 0, seed=seed) for seed in range(2000)])
    np.testing.assert_allclose(np.sort(weights), np.tile([1, 1, 1, 1, 2], (2000, 1)) / 6)
    alone = Counter(weights.argmax(axis=1))
    assert all(abs(alone[row] - 400) < 70 for row in range(5))


@pytest.mark.parametrize("name", ["median", "geometric-median", "centered-clipping"])
def test_the_seed_alone_decides_the_result(name, monkeypatch):
    split_finely(monkeypatch)
    first, again, other = (
        pipeline(name, ["bucketing", "nnm"])(X, 1, seed=seed) for seed in (2**64 - 1, 2**64 - 1, 5)
    )
    assert first.tobytes() == again.tobytes() != other.tobytes()


@pytest.mark.parametrize(
    ("name", "pre"),
    [
        *((name, []) for name in RULES),
        *(("mean", [p]) for p in ("bucketing", "nnm", "arc", "clip")),
    ],
)
def test_the_translation_flag_is_true_of_the_rule(name, pre):
    defence, x = pipeline(name, pre, trusted=0, clip_norm=1.0), X[:, :20].copy()
    shift = -30 * x[np.linalg.norm(x, axis=1).argmax()]
    commutes = np.allclose(defence(x + shift, 1, seed=0), defence(x, 1, seed=0) + shift)
    assert defence.commutes_with_translation == commutes
    assert defence.uses_start == (name == "centered-clipping")


def test_a_users_rule_and_pre_aggregator_plug_in():
    x = np.array([[-3.0, 1], [1, 2], [2, 3], [4, -1], [50, 7]])
    rule, signs = f"{__name__}:Midrange", f"{__name__}:Signs"
    assert aggregate(x, rule, 1, options={"scale": 2}).tolist() == [5, 4]
    assert aggregate(x, "mean", 1, [signs]).tolist() == pytest.approx([0.6, 0.6])
    assert aggregate(np.vstack([x, [np.nan, 0]]), rule, 2).tolist() == [2.5, 2]
    defence = pipeline(rule, ["nnm"])
    assert not defence.commutes_with_translation
    assert defence(x, 1, seed=0).tolist() == [1, 1.25]
    assert defence.run(DeviceRows(torch.tensor(x)), 1, 0, None, None).tolist() == [1, 1.25]


def test_a_users_rule_cannot_change_the_input_or_return_any_shape():
    with pytest.raises(ValueError, match="read-only"):
        aggregate(X, f"{__name__}:Vandal")
    with pytest.raises(UserError, match=r"must return shape \(5000,\)"):
        aggregate(X, f"{__name__}:Shapeless")


@pytest.mark.parametrize(
    "name", ["trimmed-mean", "geometric-median", "bulyan", "centered-clipping"]
)
def test_no_second_matrix_is_made(name):
    x = np.random.default_rng(0).random((16, 500_000), np.float32)
    defence = pipeline(name, ["arc", "nnm", "bucketing"])
    defence.warm_up(x.dtype)
    tracemalloc.start()
    statistics(x, defence(x, 1, seed=0), 15)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # Each thread has half a megabyte for each mix.
    assert peak < 3 * x[0].nbytes + 2**21 * threads.shares(x.size)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_statistics_match_their_definitions(dtype, monkeypatch):
    split_finely(monkeypatch)
    x = (X + 1000).astype(dtype)
    norms, distances, variance = statistics(x, x[2], 7)
    exact = x.astype(np.float64)
    np.testing.assert_allclose(norms, np.linalg.norm(exact, axis=1), rtol=1e-12)
    np.testing.assert_allclose(distances, np.linalg.norm(exact - exact[2], axis=1), rtol=1e-12)
    assert variance == pytest.approx(exact[:7].var(axis=0).sum(), rel=1e-10)
    assert statistics(x, x[2], 0)[2] == 0


@pytest.mark.filterwarnings("error")
def test_statistics_overflow_only_where_the_true_value_does():
    x = np.array([[3.0, 4], [5, 4], [3e200, 4e200], [1.7e308, 1.7e308]])
    norms, distances, variance = statistics(x, x[0], 2)
    assert norms.tolist() == pytest.approx([5, 41**0.5, 5e200, math.inf])
    assert distances.tolist() == pytest.approx([0, 2, 5e200, math.inf])
    assert variance == 1


def run_python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_after_warm_up_no_kernel_is_compiled_or_loaded():
    code = """
import numpy as np
from byzmarina.aggregators import RULES, Pipeline, statistics
from byzmarina.aggregators.kernels import distance, mixing, moments, order, weights
from byzmarina.config import AggregatorConfig

modules = distance, mixing, moments, order, weights
kernels = [k for m in modules for k in vars(m).values() if hasattr(k, "overloads")]
loaded = lambda: sum(len(k.overloads) for k in kernels)
late = []
for name, pre in [("median", ["bucketing"]), ("mean", ["nnm"]), *((r, ["arc"]) for r in RULES)]:
    defence = Pipeline(AggregatorConfig(name=name, pre=pre, trusted=0))
    defence.warm_up(np.float64)
    before = loaded()
    for d in (1, 50, 100_000):
        x = np.random.default_rng(0).normal(size=(11, d))
        x[-1] = 1e308
        statistics(x, defence(x, 1, seed=2**64 - 1, start=x[0]), 10)
    late += [name] * (loaded() - before)
print(loaded() > 0, late)
"""
    assert run_python(code, OMP_NUM_THREADS="2") == "True []"


def test_kernels_run_when_no_cache_folder_is_writable(tmp_path):
    # A folder below a file cannot be made, even by root, and no other place may be tried.
    (tmp_path / "file").touch()
    code = """
import byzmarina
from byzmarina.aggregators.kernels.mixing import mix_sparsely
print(byzmarina.aggregate([[1.0], [3.0]], "mean"), mix_sparsely.stats.cache_path)
"""
    only_there = {
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    assert run_python(code, **only_there) == "[2.] None"
