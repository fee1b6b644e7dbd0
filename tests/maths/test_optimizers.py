"""The server's optimizers against PyTorch's, and the step that AdamW chooses."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from byzmarina.optimizers import Estimate, optimizer_class
from byzmarina.optimizers.first_step import adam_step
from byzmarina.settings import build_config

GRADIENTS = np.random.default_rng(0).normal(0.3, 1, (30, 12)) * np.logspace(-1, 1, 12)


def optimizer(name, **settings):
    task = SimpleNamespace(dimension=12, shapes=lambda: [("weight", (12,))])
    return optimizer_class(name)(build_config({"optimizer": {"name": name, **settings}}), task)


def directions(ours, gradients):
    state = {}
    return np.array([ours.direction(Estimate(each, None, 1), state) for each in gradients])


def torch_path(kind, gradients, **settings):
    x = torch.zeros(gradients.shape[1], dtype=torch.float64)
    theirs = kind([x], lr=1, weight_decay=0, **settings)
    for gradient in gradients:
        x.grad = torch.tensor(gradient)
        theirs.step()
    return x.numpy()


@pytest.mark.parametrize(
    ("ours", "kind", "settings"),
    [
        (optimizer("sgd"), torch.optim.SGD, {}),
        (optimizer("nesterov"), torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        (optimizer("adamw"), torch.optim.AdamW, {"betas": (0.9, 0.99)}),
        (optimizer("adamw", beta1=0.0, beta2=0.5), torch.optim.AdamW, {"betas": (0.0, 0.5)}),
    ],
)
def test_on_whole_vectors_each_follows_pytorch(ours, kind, settings):
    path = -directions(ours, GRADIENTS).sum(axis=0)
    np.testing.assert_allclose(path, torch_path(kind, GRADIENTS, **settings), rtol=1e-3)


def test_under_masks_each_coordinate_follows_adam_on_the_rounds_that_it_was_in():
    rng, ours, state, x = np.random.default_rng(1), optimizer("adamw"), {}, np.zeros(12)
    seen = np.zeros(GRADIENTS.shape, bool)
    for gradient, chosen in zip(GRADIENTS, seen, strict=True):
        mask = np.sort(rng.choice(12, 4, replace=False))
        x[mask] -= ours.direction(Estimate(3 * gradient[mask], mask, 3), state)
        chosen[mask] = True
    for j in range(12):
        own = GRADIENTS[seen[:, j], j : j + 1]
        expected = 3 * torch_path(torch.optim.Adam, own, betas=(0.9**3, 0.99**3))
        assert x[j] == pytest.approx(expected[0], rel=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e-10, 1e10])
def test_adamw_ignores_the_scale_of_the_loss_and_stays_in_float32(scale):
    gradients = np.vstack([np.zeros(12), GRADIENTS]).astype(np.float32)
    gradients[:, 0] = 0
    found = directions(optimizer("adamw"), gradients * np.float32(scale))
    np.testing.assert_allclose(found, directions(optimizer("adamw"), gradients), atol=1e-4)
    assert found.dtype == np.float32
    assert not found[:, 0].any()


def step_of(*tensors, rounds=None, share=0.1):
    return adam_step([t.shape for t in tensors], np.concatenate(tensors, axis=None), rounds, share)


def test_the_step_shrinks_with_width_length_and_earlier_training():
    rng = np.random.default_rng(0)
    fresh, bias = rng.uniform(-1, 1, (64, 784)), np.zeros(64)
    trained = fresh + 0.1 * rng.normal(size=(64, 4)) @ rng.normal(size=(4, 784))
    assert step_of(fresh, bias) == step_of(fresh * 1e-3 + 5, bias) == 0.07 / 28
    assert step_of(fresh.reshape(32, 32, 7, 7)) == 0.0018
    assert step_of(fresh, rounds=125) == 2 * step_of(fresh)
    assert step_of(trained, bias) == pytest.approx(step_of(fresh) / 15, rel=0.05)
    assert step_of(fresh[:8], np.zeros((2304, 8))) == step_of(fresh)
    assert step_of(np.zeros(3)) == step_of(np.zeros(())) == 0.004
    assert step_of(fresh, np.ones(64), share=1) == 2 * step_of(fresh, np.ones(64)) == 0.005


@pytest.mark.parametrize(
    ("n", "f", "share"), [(3, 1, 1), (5, 2, 1), (20, 5, 1), (20, 6, 0.5), (10, 3, 0.5)]
)
def test_the_step_is_halved_where_many_may_attack(n, f, share):
    task = SimpleNamespace(dimension=12, shapes=lambda: [("weight", (12,))])

    def step(**cluster):
        config = build_config({"optimizer": {"name": "adamw"}, "cluster": cluster})
        return optimizer_class("adamw")(config, task).auto_step(1, GRADIENTS[0])

    assert step(workers=n, byzantine=f) == share * step(workers=n, byzantine=1)


@pytest.mark.parametrize("shape", [(8, 8), (10, 64), (32, 9), (300, 48), (500, 500)])
def test_no_usual_initialisation_is_taken_for_training(shape):
    torch.manual_seed(0)
    expected, init = step_of(np.full(shape, 0.5)), torch.nn.init
    for fill in (init.normal_, init.uniform_, init.orthogonal_, init.trunc_normal_, init.eye_):
        assert step_of(fill(torch.empty(shape)).numpy()) == expected
