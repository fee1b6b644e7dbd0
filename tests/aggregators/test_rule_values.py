"""The rules against their definitions."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from naive_rules import centered_clipping, reference
from splitting import split_finely

from byzmarina import aggregate
from byzmarina.aggregators import RULES, host
from byzmarina.aggregators.kernels.network import network

DTYPES = [np.float32, np.float64]


def sample(n, d, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(n, d)) * rng.uniform(0.5, 2, (n, 1)) + 1).astype(dtype)


def assert_matches(x, rule, f, pre=()):
    result = aggregate(x, rule, f, pre, trusted=0, clip_norm=3.0)
    assert result.dtype == x.dtype
    atol = 2e-5 if x.dtype == np.float32 else 1e-9
    np.testing.assert_allclose(result, reference(x, rule, f, pre), rtol=0, atol=atol)


def test_the_textbook_example():
    x = np.array([[1.5], [2], [2.5], [3], [1000], [1000]])
    assert aggregate(x, "mean", 2)[0] == pytest.approx(334.83, abs=0.005)
    assert aggregate(x, "median", 2)[0] == 2.75
    assert aggregate(x, "trimmed-mean", 2)[0] == 2.75
    assert aggregate(x, "krum", 2)[0] in (2, 2.5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rule", RULES)
def test_each_rule_matches_its_definition(rule, dtype):
    for n, f, d in [(7, 1, 5), (8, 0, 64), (11, 2, 123), (12, 2, 1100)]:
        assert_matches(sample(n, d, dtype, seed=n), rule, f)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("pre", [["nnm"], ["arc"], ["clip"], ["arc", "nnm"], ["nnm", "nnm"]])
@pytest.mark.parametrize("rule", ["mean", "trimmed-mean", "centered-clipping"])
def test_each_pre_aggregator_matches_its_definition(rule, pre, dtype):
    for n, f, d in [(5, 1, 9), (10, 3, 1500), (13, 4, 400)]:
        assert_matches(sample(n, d, dtype, seed=n), rule, f, pre)


@pytest.mark.parametrize("rule", ["median", "meamed", "multi-krum", "centered-clipping", "mean"])
@pytest.mark.parametrize("pre", [[], ["arc", "nnm"]])
def test_chunks_and_threads_cover_every_column(rule, pre, monkeypatch):
    split_finely(monkeypatch)
    if rule == "meamed" and pre:
        rule = "trimmed-mean"  # mixed rows tie, and rounding may then choose either side
    assert_matches(sample(9, 9001), rule, 2, pre)


@pytest.mark.parametrize("n", range(1, 13))
def test_networks_order_every_column_of_zeros_and_ones(n):
    # By the zero-one principle, they then order any column.
    columns = np.array(list(product([0, 1], repeat=n))).T
    ranked = np.sort(columns, axis=0)
    for trim in [None, *range((n + 1) // 2)]:
        wires = columns.copy()
        for i, j in network(n, trim):
            wires[i], wires[j] = np.minimum(wires[i], wires[j]), np.maximum(wires[i], wires[j])
        if trim is None:
            assert (wires == ranked).all()
        else:
            assert (np.sort(wires[trim : n - trim], axis=0) == ranked[trim : n - trim]).all()


@pytest.mark.parametrize("n", [31, 64, 100, 501, host.LARGEST_NETWORK + 1])
def test_coordinate_rules_on_many_rows(n):
    x = sample(n, 70)
    assert (aggregate(x, "median") == np.median(x, axis=0)).all()
    assert_matches(x, "trimmed-mean", n // 5)
    assert_matches(x, "meamed", n // 3)


def test_bulyan_with_a_window_shorter_than_what_it_drops():
    assert_matches(sample(19, 50), "bulyan", 4)


def test_centered_clipping_takes_start_radius_and_steps():
    x, start = sample(7, 30), np.full(30, 4.0)
    result = aggregate(x, "centered-clipping", 2, start=start, tau=0.5, iterations=4)
    np.testing.assert_allclose(result, centered_clipping(x, 2, start, 0.5, 4), atol=1e-12)
    assert (start == 4).all()


@pytest.mark.parametrize("far", [3.0, 1e3, 1e9, 1e30])
@pytest.mark.parametrize(("dtype", "slack"), [(np.float32, 1e-3), (np.float64, 1e-8)])
def test_unit_pulls_cancel_at_the_geometric_median(far, dtype, slack):
    x = sample(9, 20, dtype)
    x[-3:] *= far
    offsets = x.astype(np.float64) - aggregate(x, "geometric-median", 3)
    pulls = offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
    assert np.linalg.norm(pulls.sum(axis=0)) < slack


def test_each_weiszfeld_step_lowers_the_sum_of_distances():
    x = sample(9, 20)
    points = [aggregate(x, "geometric-median", iterations=k) for k in (1, 2, 3, 50)]
    assert (np.diff([np.linalg.norm(x - z, axis=1).sum() for z in points]) < 0).all()


KAPPA = {
    "trimmed-mean": lambda t: 6 * t * (1 + t),
    "median": lambda t: 4 * (1 + t) ** 2,
    "geometric-median": lambda t: 4 * (1 + t) ** 2,
    "krum": lambda t: 6 * (1 + t),
}


@pytest.mark.parametrize("rule", KAPPA)
@given(st.integers(0, 2**32), st.integers(5, 8), st.integers(1, 4), st.floats(0, 8))
def test_the_result_is_near_the_mean_of_every_large_subset(rule, seed, n, d, reach):
    rng = np.random.default_rng(seed)
    f = int(rng.integers(1, (n - 3) // 2 + 1))
    x = rng.normal(size=(n, d))
    x[:f] = x[0] * np.exp(reach)
    # The bound for Krum is for n − f − 1 neighbours, which is how it scores with f − 1.
    result = aggregate(x, rule, f - 1 if rule == "krum" else f)
    for subset in combinations(x, n - f):
        centre = np.mean(subset, axis=0)
        variance = ((subset - centre) ** 2).sum(axis=1).mean()
        assert ((result - centre) ** 2).sum() <= KAPPA[rule](f / (n - 2 * f)) * variance
