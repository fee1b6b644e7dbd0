"""Inputs on which textbook arithmetic overflows, underflows or cancels."""

import numpy as np
import pytest
from naive_rules import reference
from splitting import split_finely

from byzmarina import aggregate
from byzmarina.aggregators import RULES
from byzmarina.errors import UserError

pytestmark = pytest.mark.filterwarnings("error")

ROBUST = [rule for rule in RULES if rule != "mean"]
PRE = [[], ["bucketing"], ["nnm"], ["arc"], ["clip"], ["bucketing", "nnm"]]
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def noise(n, d, dtype, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d)).astype(dtype)


def run(x, rule, f, pre=(), **more):
    before = x.copy()
    result = aggregate(x, rule, f, pre, trusted=0, clip_norm=100.0, **more)
    assert np.array_equal(x, before, equal_nan=True)
    return result


def pipelines(rules):
    return [(r, pre) for r in rules for pre in PRE if not (r == "monna" and "bucketing" in pre)]


@both_dtypes
@pytest.mark.parametrize("rule", ROBUST)
def test_rows_of_the_largest_value_move_nothing_far(rule, dtype):
    largest = np.finfo(dtype).max
    for _, pre in pipelines([rule]):
        for signs, d, scale in [((1, 1), 300, 1), ((1, -1), 300, 1e-20), ((-1, 1), 1, 1)]:
            x = noise(16, d, dtype) * dtype(scale)
            x[[3, 9]] = largest * np.array(signs, dtype)[:, None]
            assert abs(run(x, rule, 2, pre)).max() < 5 * scale, (pre, signs)


@both_dtypes
@pytest.mark.parametrize("rule", ["krum", "multi-krum", "geometric-median", "centered-clipping"])
def test_huge_rows_that_cancel_in_a_bucket_leave_no_residue(rule, dtype):
    x = noise(21, 40, dtype)
    x[0], x[-1] = np.finfo(dtype).max / 3, -np.finfo(dtype).max / 3
    for seed in range(60):
        assert abs(run(x, rule, 2, ["bucketing"], bucket_size=3, seed=seed)).max() < 5


@both_dtypes
@pytest.mark.parametrize("rule", ROBUST)
def test_a_huge_row_acts_like_any_far_one(rule, dtype):
    x = noise(7, 10, dtype)
    x[2] = 1e6
    expected = reference(x, rule, 1)
    x[2] = np.finfo(dtype).max
    np.testing.assert_allclose(run(x, rule, 1), expected, atol=1e-4)


@both_dtypes
@pytest.mark.parametrize("rule", RULES)
def test_scaling_the_input_scales_the_result(rule, dtype):
    x = noise(11, 70, dtype)
    for pre in ([], ["arc", "nnm"]):
        expected = run(x, rule, 2, pre)
        for power in (125, -100) if dtype == np.float32 else (1021, -900):
            result = run(np.ldexp(x, power), rule, 2, pre)
            np.testing.assert_allclose(np.ldexp(result, -power), expected, atol=1e-5)


@both_dtypes
@pytest.mark.parametrize("rule", [rule for rule in RULES if RULES[rule].commutes_with_translation])
def test_close_rows_far_from_the_origin(rule, dtype):
    origin = dtype(1e4 if dtype == np.float32 else 1e12)
    x = noise(11, 40, dtype) + origin
    expected = reference(x - origin, rule, 2)
    np.testing.assert_allclose(run(x, rule, 2) - origin, expected, atol=8 * np.spacing(origin))


@both_dtypes
@pytest.mark.parametrize("rule", ["geometric-median", "caf", "smea"])
def test_rows_that_differ_in_one_bit_beside_a_far_one(rule, dtype):
    x = np.ones((7, 5000), dtype)
    x[range(6), range(6)] = np.nextafter(dtype(1), dtype(2))
    x[6] = 1e20
    np.testing.assert_allclose(run(x, rule, 1), 1, atol=20 * np.finfo(dtype).eps, rtol=0)


@both_dtypes
@pytest.mark.parametrize("rule", RULES)
def test_identical_rows_come_back(rule, dtype):
    largest = np.finfo(dtype).max
    for row in ([0, 0, 0], [0.1, -7, 3], [largest, -largest, 1]):
        x = np.tile(np.array(row, dtype), (11, 200))
        for _, pre in pipelines([rule]):
            for f in () if "clip" in pre else (0, 2):
                np.testing.assert_allclose(run(x, rule, f, pre), x[0], rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("rule", RULES)
def test_one_coordinate(rule):
    x = noise(7, 1, np.float64)
    np.testing.assert_allclose(run(x, rule, 1), reference(x, rule, 1), atol=1e-7)


@pytest.mark.parametrize(
    "rule", [rule for rule in RULES if "krum" not in rule and rule != "bulyan"]
)
def test_one_row(rule):
    assert run(np.array([[1.0, 2.0]]), rule, 0).tolist() == [1, 2]
    with pytest.raises(UserError, match="1 of the n = 1"):
        run(np.array([[1.0, np.nan]]), rule, 0)


@both_dtypes
@pytest.mark.parametrize("rule", RULES)
def test_a_row_that_is_not_finite_is_dropped_and_counted(rule, dtype):
    for _, pre in pipelines([rule]):
        for bad, column in [(np.nan, 0), (np.inf, 399), (-np.inf, 70)]:
            x = noise(12, 400, dtype)
            x[5, column] = bad
            expected = run(np.delete(x, 5, axis=0), rule, 1, pre)
            assert (run(x, rule, 2, pre) == expected).all(), (pre, bad)


@pytest.mark.parametrize("rule", ["mean", "median", "krum", "cge"])
def test_a_bad_value_is_found_in_any_threads_share(rule, monkeypatch):
    split_finely(monkeypatch)
    for column in (0, 2000, 4099):
        x = noise(6, 4100, np.float32)
        x[[1, 4], column] = np.nan
        with pytest.raises(UserError, match=r"2 of the n = 6 vectors hold NaN .* byzantine = 1"):
            run(x, rule, 1)


def test_the_trusted_row_keeps_its_number_when_others_are_dropped():
    x = np.array([[np.nan], [0.0], [1.0], [2.0], [10.0], [11.0], [12.0]])
    assert aggregate(x, "monna", 3, trusted=4)[0] == pytest.approx(8.75)
    with pytest.raises(UserError, match="trusted vector"):
        aggregate(x, "monna", 3, trusted=0)
