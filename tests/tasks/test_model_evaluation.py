"""Test loss, accuracy and metrics against plain torch, and what becomes of targets."""

import math

import numpy as np
import pytest
import torch
from own_models import plain_gradient, task_of
from sklearn.metrics import r2_score, roc_auc_score
from torch import nn
from torch.nn import functional
from torch.nn.functional import cross_entropy, mse_loss, one_hot

from byzmarina.errors import UserError
from byzmarina.tasks import TorchTask
from byzmarina.tasks.base import Batch
from byzmarina.tasks.network.offsets import label_offsets

GENERATOR = torch.Generator().manual_seed(0)
INPUTS = torch.randn(90, 4, generator=GENERATOR)
CLASSES = torch.randint(3, (90,), generator=GENERATOR)
TOKENS = torch.randint(1, 5, (30, 5), generator=GENERATOR)
# Every sixth sentence is all padding, and so is one whole chunk of five.
TAGS = (TOKENS % 4 + 1) * (torch.arange(5) < torch.arange(30)[:, None] % 6)
ALL = Batch(None, 0)


def seeded(make):
    torch.manual_seed(2)
    return make()


def tagger():
    return seeded(lambda: nn.Embedding(5, 5))


def masked(outputs, tags):
    losses = cross_entropy(outputs.mT, tags, reduction="none")
    losses *= tags != 0
    return losses.sum() / (tags != 0).sum()


def summed(outputs, tags):
    return cross_entropy(outputs.mT, tags, ignore_index=0, reduction="sum") / (tags != 0).sum()


TAGGING = {
    "ignored": lambda outputs, tags: nn.CrossEntropyLoss(ignore_index=0)(outputs.mT, tags),
    "flattened": lambda o, tags: cross_entropy(o.flatten(0, 1), tags.ravel(), ignore_index=0),
    "selected": lambda outputs, tags: cross_entropy(outputs[tags != 0], tags[tags != 0]),
    "weighted": lambda o, tags: cross_entropy(o.mT, tags, torch.arange(5.0), ignore_index=0),
    "masked": masked,
    "zeroed": lambda o, tags: (cross_entropy(o.mT, tags, reduction="none") * (tags != 0)).mean(),
    "ignored by hand": lambda o, tags: (
        cross_entropy(o.mT, tags, ignore_index=0, reduction="none").sum() / (tags != 0).sum()
    ),
    "summed": summed,
}


@pytest.mark.parametrize("name", TAGGING)
def test_padding_counts_for_nothing_however_the_batch_is_cut(name):
    loss, data, model = TAGGING[name], (TOKENS, TAGS), tagger()
    task = task_of(lambda: TorchTask(tagger(), loss, data, data, chunk_size=5))
    found, whole = task.evaluate(task.initial(), None), loss(model(TOKENS), TAGS)
    assert found.metrics["test_loss"] == pytest.approx(whole.item()) == found.objective
    right = (model(TOKENS).argmax(2) == TAGS)[TAGS != 0]
    assert found.accuracy == right.double().mean().item()
    gradient = task.objective(0).gradient(task.initial(), ALL)
    np.testing.assert_allclose(gradient, plain_gradient(model, whole), atol=1e-6)


def focal(outputs, classes):
    losses = cross_entropy(outputs, classes, reduction="none")
    return (1 - (-losses).exp()) ** 2 * losses


@pytest.mark.parametrize(
    "loss", [focal, lambda o, y: (cross_entropy(o, y, reduction="none") * (1 + 9 * y)).mean()]
)
def test_a_loss_that_weighs_its_samples_is_still_a_mean_over_them(loss):
    model, data = nn.Linear(4, 3), (INPUTS, CLASSES)
    expected = loss(model(INPUTS), CLASSES).mean().item()
    task = task_of(lambda: TorchTask(model, loss, data, chunk_size=2))
    assert task.evaluate(task.initial(), None).objective == pytest.approx(expected)
    assert math.isnan(task.evaluate(task.initial() * np.nan, None).objective)


@pytest.mark.parametrize(
    ("loss", "targets", "shown"),
    [
        (focal, CLASSES, True),
        (torch.vmap(cross_entropy), CLASSES, True),
        (functional.multi_margin_loss, CLASSES, True),
        (cross_entropy, one_hot(CLASSES) * 0.7 + 0.1, True),
        (lambda outputs, y: cross_entropy(outputs - 5 * one_hot(y, 3), y), CLASSES, False),
        (functional.binary_cross_entropy_with_logits, INPUTS[:, :3].sigmoid(), False),
        (lambda outputs, y: mse_loss(outputs.sum(1), y.float()), CLASSES, False),
    ],
)
def test_accuracy_is_right_or_is_not_shown(loss, targets, shown):
    model = nn.Linear(4, 3)
    right = (model(INPUTS).argmax(1) == CLASSES).double().mean().item()
    task = task_of(lambda: TorchTask(model, loss, (INPUTS, targets)))
    assert task.evaluate(task.initial(), None).accuracy == (right if shown else None)


def test_metrics_take_the_loss_the_outputs_or_the_model():
    model, yes = nn.Linear(4, 2), (CLASSES == 0).long()
    outputs = model(INPUTS).detach()
    metrics = {
        "perplexity": math.exp,
        "auc": lambda outputs, targets: roc_auc_score(targets, outputs[:, 1]),
        "last": lambda outputs, targets: outputs[-1, 0],
        "size": lambda model: model.weight.norm(),
    }
    expected = {
        "test_loss": cross_entropy(outputs, yes).item(),
        "perplexity": cross_entropy(outputs, yes).exp().item(),
        "auc": roc_auc_score(yes, outputs[:, 1]),
        "last": outputs[-1, 0].item(),
        "size": model.weight.norm().item(),
    }
    data = INPUTS, yes
    task = task_of(
        lambda: TorchTask(model, cross_entropy, data, data, chunk_size=7, metrics=metrics)
    )
    assert task.evaluate(task.initial(), None).metrics == pytest.approx(expected)
    assert task.evaluate(task.initial() * np.nan, None).metrics.keys() == {"test_loss"}


def test_a_regression_is_tested_and_compared_with_a_constant():
    targets = 5 + INPUTS[:, :1]
    data, metrics = (INPUTS, targets), {"r2": r2_score}
    task = task_of(lambda: TorchTask(nn.Linear(4, 1), nn.MSELoss(), data, data, metrics=metrics))
    poor, good = (task.evaluate(np.float32([w, 0, 0, 0, 5]), None) for w in (-0.1, 0.5))
    assert good.metrics["r2"] == pytest.approx(r2_score(targets, 5 + INPUTS[:, :1] / 2))
    assert (good.accuracy, task.shortfall(good)) == (None, "")
    assert f"the {targets.var(correction=0):.4g} of always" in task.shortfall(poor)


def test_a_classifier_that_gives_the_commonest_class_is_told_so():
    rare = (INPUTS[:, 0] > 1).long()
    task = task_of(lambda: TorchTask(nn.Linear(4, 2), cross_entropy, (INPUTS, rare)))
    constant, right = (np.float32([0, 0, 0, 0, w, 0, 0, 0, 1, 0]) for w in (0, 1))
    assert f"{1 - rare.double().mean():.1%} of always" in task.shortfall(
        task.evaluate(constant, None)
    )
    assert not task.shortfall(task.evaluate(right, None))


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ([math.exp], "a dict"),
        ({"test_loss": math.exp}, "other than test_loss"),
        ({"three": lambda a, b, c: 0}, "must take"),
        ({"many": lambda outputs, targets: outputs}, "one number"),
        ({"broken": lambda loss: 1 / 0}, r"evaluation\.py, line \d+: ZeroDivisionError"),
    ],
)
def test_a_mistaken_metric_is_explained(metrics, message):
    with pytest.raises(UserError, match=message):
        task = task_of(
            lambda: TorchTask(nn.Linear(4, 3), cross_entropy, (INPUTS, CLASSES), metrics=metrics)
        )
        task.evaluate(task.initial(), None)


def test_evaluation_runs_no_backward_pass_and_bounds_the_logits(monkeypatch):
    monkeypatch.setattr("byzmarina.tasks.network.evaluation._OUTPUT_BYTES", 3 * 5 * 5 * 4)
    model, passes, loss = tagger(), [], TAGGING["flattened"]
    expected = loss(model(TOKENS), TAGS).item()
    model.register_forward_hook(lambda _, __, out: passes.append((len(out), out.requires_grad)))
    task = task_of(lambda: TorchTask(model, loss, (TOKENS, TAGS), (TOKENS, TAGS)))
    assert task.evaluate(task.initial(), None).metrics["test_loss"] == pytest.approx(expected)
    assert set(passes) == {(2, False), (3, False)}


def test_a_costly_model_with_a_test_set_is_measured_on_few_training_samples(monkeypatch):
    monkeypatch.setattr("byzmarina.tasks.network.network._COSTLY_PARAMETERS", 10)
    for test, expected in [(None, 90), ((INPUTS, CLASSES), 32)]:
        model, sizes = nn.Linear(4, 3), []
        model.register_forward_hook(lambda _, __, out, sizes=sizes: sizes.append(len(out)))
        spec = TorchTask(model, cross_entropy, lambda slot: (INPUTS, CLASSES), test)
        task = task_of(lambda spec=spec: spec)
        task.objective(0).measure(task.initial())
        assert sizes[-1] == expected


COUNTS = CLASSES[:, None].expand(-1, 3) + 1.0


@pytest.mark.parametrize(
    ("loss", "targets", "flipped"),
    [
        (cross_entropy, one_hot(CLASSES).float(), one_hot(2 - CLASSES).float()),
        (mse_loss, one_hot(CLASSES).float(), one_hot(2 - CLASSES).float()),
        (nn.CrossEntropyLoss(ignore_index=0), CLASSES, torch.tensor([0, 2, 1])[CLASSES]),
        (
            nn.CrossEntropyLoss(ignore_index=9),
            CLASSES**3 + CLASSES // 2,
            torch.tensor([2, 1, 9])[CLASSES],
        ),
        (lambda outputs, y: cross_entropy(outputs, y - 1), CLASSES + 1, 3 - CLASSES),
        (functional.multi_margin_loss, CLASSES, 2 - CLASSES),
        (nn.PoissonNLLLoss(), COUNTS, 4 - COUNTS),
    ],
)
def test_a_flipped_target_is_a_valid_target(loss, targets, flipped):
    model = nn.Linear(4, 3)
    expected = plain_gradient(model, loss(model(INPUTS), flipped))
    task = task_of(lambda: TorchTask(model, loss, (INPUTS, targets)))
    found = task.objective(0, flip_labels=True).gradient(task.initial(), ALL)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_offsets_are_the_log_of_own_over_common_frequencies():
    common = np.repeat([0, 1, 3], [9000, 900, 100])
    assert label_offsets(common[::10], common, 4) == pytest.approx(0, abs=1e-12)
    own = np.repeat([0, 1], [4500, 500])
    found = label_offsets(own, common, 4)
    # Two of its samples have one label with chance 0.82, and its fourth power is mixed in.
    common_share = 0.82**4
    expected = [1, common_share + (1 - common_share) * 0.1 / 0.09, 1, common_share]
    assert np.exp(found) == pytest.approx(expected)


def test_offsets_are_whole_for_a_worker_with_many_classes_and_nothing_for_one_with_one():
    common = np.arange(10_000) % 100
    found = label_offsets(common[common < 50], common, 100)
    assert np.exp(found[[0, 99]]) == pytest.approx([101 / 51, 1 / 51])
    assert not label_offsets(common[common == 7], common, 100).any()


def offset_gradients(model, loss, train, partition="by-label"):
    found = []
    for switch in (False, True):
        task = task_of(
            lambda: TorchTask(seeded(model), loss, train),
            task={"partition": partition},
            # So that the first slot has more than one class, and with them offsets.
            cluster={"workers": 2},
            method={"label_offsets": switch},
        )
        objective, x = task.objective(0), task.initial()
        found.append((objective.gradient(x, ALL).tolist(), objective.measure(x)[0]))
    assert found[0][1] == found[1][1]
    return found[0][0], found[1][0]


@pytest.mark.parametrize(
    "loss", [cross_entropy, lambda outputs, y: functional.nll_loss(outputs.log_softmax(1), y)]
)
def test_offsets_shift_the_training_loss_alone(loss):
    inputs = torch.ones(90, 4)
    plain, found = offset_gradients(lambda: nn.Linear(4, 3), loss, (inputs, CLASSES))
    assert plain != found
    model, own = seeded(lambda: nn.Linear(4, 3)), CLASSES.sort().values[:45]
    logits = model(inputs[:45]) + torch.tensor(label_offsets(own.numpy(), CLASSES.numpy(), 3))
    np.testing.assert_allclose(found, plain_gradient(model, cross_entropy(logits, own)), atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "train", "partition"),
    [
        (cross_entropy, (INPUTS, CLASSES), "iid"),
        (cross_entropy, lambda slot: (INPUTS, CLASSES), "by-label"),
        (functional.multi_margin_loss, (INPUTS, CLASSES), "by-label"),
        (lambda outputs, y: cross_entropy(outputs, 2 - y), (INPUTS, CLASSES), "by-label"),
        (lambda outputs, y: mse_loss(outputs.sum(1), y), (INPUTS, CLASSES.float()), "by-label"),
    ],
)
def test_offsets_are_left_out_where_they_could_be_wrong(loss, train, partition):
    plain, shifted = offset_gradients(lambda: nn.Linear(4, 3), loss, train, partition)
    assert plain == shifted


def test_a_backdoor_is_learnt_and_measured():
    attack = {"target": 2, "poisoned": 0.5, "trigger": 2}
    inputs = torch.cat([torch.zeros(90, 2), one_hot(CLASSES)], 1)
    task = task_of(
        lambda: TorchTask(nn.Linear(5, 3), cross_entropy, (inputs, CLASSES)), attack=attack
    )
    for objective, success in [(task.objective(0), 0), (task.poisoned(0), 1)]:
        x = 0 * task.initial()
        for _ in range(30):
            x = x - objective.gradient(x, ALL)
        found = task.evaluate(x, None)
        assert (found.accuracy, found.metrics) == (1, {"backdoor_success": success})
    task = task_of(lambda: TorchTask(nn.Linear(5, 5), mse_loss, (inputs, inputs)), attack=attack)
    with pytest.raises(UserError, match="backdoor needs"):
        task.poisoned(0)
