import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from byzmarina.arrays import HOST_PIECE, largest
from byzmarina.compressors import compressor_class
from byzmarina.compressors.quantize import Quantized
from byzmarina.compressors.ternary import CappedTernary, FittedTernary
from byzmarina.config import CompressorConfig
from byzmarina.errors import Reason, Refusal

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
BITS = st.integers(2, 8)


def compressor(name, dimension, dtype="float64", **settings):
    config = CompressorConfig(name=name, **settings)
    return compressor_class(name)(config, dimension, np.dtype(dtype))


def dense(encoding, payload, dimension):
    vector = np.zeros(dimension)
    vector[slice(None) if encoding.coordinates is None else encoding.coordinates] = encoding.decode(
        payload
    )
    return vector


@pytest.mark.parametrize(
    ("dimension", "ratio", "kept"), [(123, 0.1, 13), (100, 0.07, 7), (1, 0.1, 1)]
)
def test_rand_k_keeps_k_values_scales_them_and_sends_no_indices(dimension, ratio, kept):
    vector = np.arange(1.0, dimension + 1)
    encoding = compressor("rand-k", dimension, ratio=ratio).encoding(5, 0)
    payload = encoding.unbiased(vector, None)
    assert len(payload) == 8 * kept
    assert len(set(encoding.coordinates)) == kept
    np.testing.assert_allclose(
        encoding.decode(payload), vector[encoding.coordinates] * dimension / kept
    )


@pytest.mark.parametrize(
    ("name", "bits"), [("rand-k", None), ("rand-k", 3), ("quantize", 2), ("quantize", 8)]
)
def test_unbiased_with_no_more_variance_than_omega(name, bits):
    rng, draws = np.random.default_rng(0), 3000
    vector, squeeze = rng.normal(size=150), compressor(name, 150, bits=bits, ratio=0.2)
    encodings = (squeeze.encoding(key, 0) for key in range(draws))
    errors = np.array([dense(e, e.unbiased(vector, rng), 150) for e in encodings]) - vector
    variance = (errors**2).sum(axis=1).mean()
    assert (errors.mean(axis=0) ** 2).sum() < 1.5 * variance / draws
    assert variance <= 1.03 * squeeze.variance * (vector @ vector)


def test_top_k_keeps_the_largest_magnitudes_unscaled():
    encoding = compressor("top-k", 5, ratio=0.4).encoding(0, 0)
    decoded = encoding.decode(encoding.nearest(np.array([1.0, -7.0, 3.0, 0.0, 5.0])))
    assert decoded.tolist() == [0, -7, 0, 0, 5]


@given(st.lists(st.sampled_from([0, 1, 2, 3.5, np.inf, np.nan]), min_size=1), st.data())
def test_the_largest_are_found_among_equals_and_nan_counts_highest(values, data):
    values, count = np.array(values, float), data.draw(st.integers(1, len(values)))
    found = largest(values, count)
    assert (np.diff(found) > 0).all()
    np.testing.assert_array_equal(np.sort(values[found]), np.sort(values)[-count:])


@pytest.mark.parametrize("positions", [[1, 5], [3, 3], [4, 2]])
def test_top_k_refuses_false_indices(positions):
    with pytest.raises(Refusal) as refused:
        compressor("top-k", 5, ratio=0.4).encoding(0, 0).decode(bytes(positions) + bytes(16))
    assert refused.value.reason is Reason.MALFORMED


@given(BITS, st.integers(1, 700), st.sampled_from([0, 1e-30, 1, 1e37]), st.integers(0, 99))
def test_nearest_rounding_is_within_half_a_step_and_the_limit(bits, dimension, scale, seed):
    vector = (np.random.default_rng(seed).uniform(-1, 1, dimension) * scale).astype(np.float32)
    encoding = compressor("quantize", dimension, "float32", bits=bits).encoding(0, 0)
    payload = encoding.nearest(vector)
    step = float(abs(vector).max()) / (2 ** (bits - 1) - 1)
    assert len(payload) <= encoding.limit
    assert abs(encoding.decode(payload).astype(float) - vector).max() <= 0.5001 * step


def test_entropy_coding_beats_the_nominal_bits():
    rng = np.random.default_rng(0)
    encoding = compressor("quantize", 50_000, bits=2).encoding(0, 0)
    assert 8 * len(encoding.unbiased(rng.normal(size=50_000), rng)) / 50_000 < 1.3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "bits"), [("none", None), ("rand-k", 3), ("top-k", 4), ("quantize", 8)]
)
def test_tensors_give_the_same_bytes_as_arrays(device, name, bits):
    vector = np.random.default_rng(1).normal(size=1000).astype(np.float32)
    encoding = compressor(name, 1000, "float32", bits=bits).encoding(3, 0)
    from_array, from_tensor = (
        bytes(encoding.unbiased(v, np.random.default_rng(2)))
        for v in (vector, torch.from_numpy(vector).to(device))
    )
    assert from_array == from_tensor


LONG = 2 * HOST_PIECE + 301


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bits", [2, 3, 4, 7])
def test_a_long_tensor_is_coded_and_decoded_as_the_array_is(device, bits):
    vector = np.random.default_rng(1).standard_t(3, LONG).astype(np.float32)
    codec, tensor = Quantized(vector.dtype, bits), torch.from_numpy(vector).to(device)
    payload = codec.encode(vector, np.random.default_rng(2))
    assert codec.encode(tensor, np.random.default_rng(2)) == payload
    decoded = codec.decode_beside(tensor, payload, LONG)
    assert decoded.device == tensor.device
    assert decoded.tolist() == codec.decode(payload, LONG).tolist()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", [CappedTernary, FittedTernary])
def test_ternary_codecs_agree_on_tensors(device, kind):
    vector = np.random.default_rng(1).normal(size=LONG)
    codec = kind(vector.dtype)
    ours, theirs = (codec.encode(v, None) for v in (vector, torch.from_numpy(vector).to(device)))
    np.testing.assert_allclose(codec.decode(theirs, LONG), codec.decode(ours, LONG))


def test_rounding_stays_unbiased_where_its_random_numbers_repeat():
    rng, draws = np.random.default_rng(0), 60
    vector, codec = rng.normal(size=LONG), Quantized(np.dtype(float), 2)
    errors = (
        np.array([codec.decode(codec.encode(vector, rng), LONG) for _ in range(draws)]) - vector
    )
    for part in np.array_split(errors, 3, axis=1):
        assert (part.mean(axis=0) ** 2).mean() == pytest.approx((part**2).mean() / draws, rel=0.05)
