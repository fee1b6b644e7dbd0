"""The default for networks: what its workers send, and when it is the default."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from byzmarina.arrays import take
from byzmarina.compressors.ternary import CappedTernary
from byzmarina.methods import Call
from byzmarina.methods.masked_gradient import FADING, MaskedGradient
from runs import config, model_bytes, train

D = 2100
GRADIENTS = np.random.default_rng(0).normal(size=(40, D))
NETWORK = "task.name=mlp task.data=digits task.normalize=false"


def method(*overrides, dimension=D):
    settings = config("method.name=masked-gradient compressor.ratio=0.25", *overrides)
    return MaskedGradient(settings, dimension, np.dtype(float))


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
@pytest.mark.parametrize("missed", [(), (3, 7, 8, *range(14, 31))])
def test_each_block_gets_the_faded_mean_of_the_gradients_that_it_has_not_had(missed, kind):
    ours, state, unsent = method(), {}, [[] for _ in range(4)]
    for number, gradient in enumerate(GRADIENTS, 1):
        call = Call(number, 0, *ours.draw(b"", number, 1))
        local = SimpleNamespace(state=dict(state), gradient=lambda g=gradient: kind(g))
        block = ours.uplink(call, 0).coordinates
        sent = ours.vector(call, local)
        if number in missed:
            continue
        state = local.state
        for rounds in unsent:
            rounds.append(number)
        rounds, unsent[call.phase] = np.array(unsent[call.phase]), []
        expected = np.average(GRADIENTS[rounds - 1], 0, np.exp(FADING * rounds / 4))
        assert list(range(D)[block]) == list(range((number - 1) % 4, D, 4))
        np.testing.assert_allclose(sent, expected[block], atol=1e-12)
        assert ours.span(call) == 4


def test_small_models_and_other_compressors_have_fewer_blocks():
    assert [method(dimension=d).blocks for d in (1, 1023, 1024, 10**6)] == [1, 1, 2, 4]
    assert method("compressor.name=none").blocks == 1
    assert not method("compressor.name=quantize").stateful


@pytest.mark.parametrize("dimension", [600, 2100, 2101, 2103])
def test_the_optimizer_keeps_each_block_in_a_stretch_of_its_own(dimension):
    ours, places = method(dimension=dimension), np.arange(dimension)
    calls = [Call(1, 0, 0, phase) for phase in range(ours.blocks)]
    stretches = [take(places, ours.kept_at(call)) for call in calls]
    assert [len(each) for each in stretches] == [ours.width(call) for call in calls]
    np.testing.assert_array_equal(np.concatenate(stretches), places)


def test_rounding_errors_are_sent_a_pass_later():
    state, gradient = {}, GRADIENTS[0]
    rounded = method("compressor.bits=2")
    sums = np.zeros(D)
    for number in range(1, 161):
        call = Call(number, 0, *rounded.draw(b"", number, 1))
        local = SimpleNamespace(state=dict(state), gradient=gradient.copy)
        encoding = rounded.uplink(call, 0)
        sent = encoding.decode(rounded.payload(call, encoding, local, None))
        assert abs(sent - gradient[encoding.coordinates]).max() > 1
        sums[encoding.coordinates] += sent
        state = local.state
    np.testing.assert_allclose(sums / 40, gradient, atol=0.1)


def test_the_capped_downlink_loses_less_than_a_third_of_what_it_is_given():
    codec, values = CappedTernary(np.dtype(float)), GRADIENTS[0]
    lost = values - codec.decode(codec.encode(values, None), D)
    assert lost @ lost < 0.3 * (values @ values)
    assert not codec.decode(codec.encode(np.zeros(5), None), 5).any()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("", "masked-gradient recognition adamw"),
        ("compressor.name=none method.step_size=0.001", "masked-gradient recognition adamw"),
        ("cluster.byzantine=0", "masked-gradient mean adamw"),
        ("aggregator.name=mean", "masked-gradient mean adamw"),
        ("optimizer.name=nesterov", "masked-gradient recognition nesterov"),
        ("aggregator.name=caf optimizer.name=adamw", "masked-gradient caf adamw"),
        ("aggregator.name=caf method.name=masked-gradient", "masked-gradient caf sgd"),
        ("aggregator.name=recognition method.step_size=0.1", "masked-gradient recognition sgd"),
        ("aggregator.name=median", "masked-momentum median sgd"),
        ("aggregator.bucket_size=2", "masked-momentum caf sgd"),
        ("method.step_size=0.1", "masked-momentum caf sgd"),
        ("method.beta=0.5", "masked-momentum caf sgd"),
        ("task.name=logistic", "byz-vr-marina median sgd"),
        ("task.name=logistic task.partition=dirichlet", "byz-vr-marina recognition sgd"),
        ("task.name=logistic cluster.byzantine=0", "byz-vr-marina mean sgd"),
    ],
)
def test_adamw_is_the_default_only_with_a_defence_that_holds(given, expected):
    found = config(NETWORK, given)
    assert f"{found.method.name} {found.aggregator.name} {found.optimizer.name}" == expected


def test_naming_the_old_method_gives_its_own_defaults_and_none_of_the_new():
    found = config(NETWORK, "method.name=masked-momentum")
    changed = found.model_dump(exclude_defaults=True)
    assert changed["method"] == {"name": "masked-momentum", "gradient_clip": 1.0}
    assert changed["compressor"] == {"name": "rand-k", "bits": 2}
    assert changed["aggregator"] == {"name": "caf"}
    assert "optimizer" not in changed


def test_the_default_names_a_drift_and_trains(tmp_path):
    summary = train(tmp_path, NETWORK, "rounds=100 attack.name=drift checkpoint.enabled=false")
    assert summary["suspects"] == [4]
    assert summary["accuracy"] > 0.85


def test_the_default_resumes_bit_for_bit_in_the_middle_of_a_pass(tmp_path):
    settings = NETWORK, "rounds=30 compressor.ratio=0.25 checkpoint.every_rounds=7"
    train(tmp_path, *settings)
    expected = model_bytes(tmp_path)
    for lost in ("summary.json", "model.safetensors", "checkpoints/round-000000030.safetensors"):
        (tmp_path / lost).unlink()
    train(tmp_path, *settings, resume=True)
    assert "resumed from round 2" in (tmp_path / "rounds.jsonl").read_text()
    assert model_bytes(tmp_path) == expected
