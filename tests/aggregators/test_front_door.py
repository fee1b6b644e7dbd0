"""`aggregate` on each kind of input, and on each device."""

import numpy as np
import pytest
import torch

from byzmarina import aggregate
from byzmarina.aggregators import RULES, Pipeline, device
from byzmarina.aggregators.rows import NotFinite
from byzmarina.config import AggregatorConfig
from byzmarina.errors import UserError

X = np.random.default_rng(0).normal(size=(5, 6))
MEDIAN = np.median(X, axis=0)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


@pytest.mark.parametrize(
    "vectors",
    [
        X.astype(np.float16),
        X.astype(">f8"),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        np.frombuffer(X.tobytes()).reshape(X.shape),
        list(X.astype(np.float32)),
        X.tolist(),
        X.reshape(5, 2, 3),
    ],
)
def test_arrays_and_lists_give_arrays_of_their_type(vectors):
    result = aggregate(vectors)
    assert (type(result), result.dtype) == (np.ndarray, np.asarray(vectors).dtype)
    assert result.shape == np.shape(vectors)[1:]
    np.testing.assert_allclose(result.ravel(), MEDIAN, atol=1e-3)


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_tensors_give_tensors_of_their_type_and_device(dtype, where):
    tensor = torch.tensor(X.T.copy(), dtype=dtype, device=where, requires_grad=True).T
    for vectors in (tensor, list(tensor)):
        result = aggregate(vectors, byzantine=1)
        assert (result.dtype, result.device, result.requires_grad) == (dtype, tensor.device, False)
        assert torch.equal(result, tensor.median(dim=0).values)
    start = aggregate(tensor, "centered-clipping", start=tensor[0], tau=1e-9)
    assert torch.allclose(start, tensor[0])


def test_integers_give_float64():
    assert aggregate([[1], [2]]).tolist() == [1.5]
    assert aggregate(torch.tensor([[1], [2]])).dtype == torch.float64


def test_the_result_shares_no_memory_with_the_input():
    assert not np.shares_memory(aggregate(X, "krum", 1), X)


def test_by_default_it_tolerates_as_many_as_the_rule_can():
    x = np.array([[1.0], [2.0], [6.0], [np.nan], [np.inf]])
    assert aggregate(x)[0] == 2
    assert (aggregate(X, "trimmed-mean") == MEDIAN).all()
    assert (aggregate(X, "krum") == aggregate(X, "krum", np.int64(1))).all()


@pytest.mark.parametrize(
    ("vectors", "keywords", "message"),
    [
        ([], {}, "one or more vectors"),
        (X[0], {}, r"shape \(6,\)"),
        (X[:, :0], {}, r"shape \(5, 0\)"),
        ([[1.0, 2.0], [1.0]], {}, "one length"),
        ([torch.ones(2), torch.ones(3)], {}, "one shape"),
        (X + 1j, {}, "real numbers"),
        ([["a"]], {}, "real numbers"),
        (X, {"rule": "medain"}, "did you mean 'median'"),
        (X, {"rule": ["median"]}, "aggregator.name"),
        (X, {"pre": ["nmm"]}, "did you mean 'nnm'"),
        (X, {"byzantine": 3}, "n = 5 vectors and f = 3"),
        (X, {"byzantine": 5, "rule": "mean"}, "below the number of vectors"),
        (X, {"byzantine": -1}, "whole number"),
        (X, {"byzantine": 0.2}, "whole number"),
        (X, {"seed": "one"}, "whole number"),
        (X, {"iterations": 0}, "iterations"),
        (X, {"tau": float("nan")}, "tau"),
        (X, {"start": np.zeros(5)}, "6 numbers"),
        (X, {"start": np.full(6, np.nan)}, "finite"),
    ],
)
def test_bad_input_is_named(vectors, keywords, message):
    with pytest.raises(UserError, match=message):
        aggregate(vectors, **keywords)


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rule", RULES)
def test_the_torch_backend_agrees_with_the_kernels(rule, dtype, where, monkeypatch):
    monkeypatch.setattr(device, "DEVICE_PIECE", 500)
    plain = np.random.default_rng(1).normal(size=(15, 50)).astype(dtype)
    huge = plain.copy()
    huge[4] = np.finfo(dtype).max
    tiny = 2.0 ** (-100 if dtype == np.float32 else -900)
    # After arc the longest rows tie, and rounding would decide which of them cge drops.
    clipping = [] if rule == "cge" else ["arc"]
    for pre in ([], clipping, ["nnm"] if rule == "monna" else ["bucketing"]):
        pipeline = Pipeline(AggregatorConfig(name=rule, pre=pre, trusted=0))
        for x, scale in [(plain, 1), (huge, 1), (plain * dtype(tiny), tiny)]:
            result = pipeline.run(
                device.DeviceRows(torch.tensor(x, device=where)), 1, 7, None, None
            )
            assert result.device.type == where
            expected = pipeline(x, 1, seed=7)
            np.testing.assert_allclose(result.cpu(), expected, rtol=1e-5, atol=1e-5 * scale)


@pytest.mark.parametrize("where", DEVICES)
def test_the_torch_backend_finds_rows_that_are_not_finite(where):
    tensor = torch.tensor(X, device=where)
    tensor[3, 1] = torch.nan
    rows = device.DeviceRows(tensor)
    assert rows.finite().tolist() == [True, True, True, False, True]
    with pytest.raises(NotFinite):
        rows.median()
    assert aggregate(tensor).tolist() == np.median(np.delete(X, 3, 0), axis=0).tolist()
