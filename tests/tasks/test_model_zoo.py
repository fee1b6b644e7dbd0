"""For any module, a slot's gradients are those of `loss.backward()` in a plain loop."""

import threading
from collections import UserDict, namedtuple
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
import pytest
import torch
from own_models import flat, plain_gradient, task_of, trainable
from safetensors.numpy import save
from safetensors.torch import load
from torch import nn
from torch.nn.functional import cross_entropy, linear
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

from byzmarina.errors import MachineError, UserError
from byzmarina.tasks import TorchTask
from byzmarina.tasks.base import Batch

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:None of the inputs"
)

GENERATOR = torch.Generator().manual_seed(0)
INPUTS = torch.randn(40, 6, generator=GENERATOR)
CLASSES = torch.randint(3, (40,), generator=GENERATOR)
SOME = Batch(np.array([7, 1, 7, 30, 2]), 5)


class Net(nn.Module):
    """`run(self, inputs)` over the given parts, and then a linear head."""

    def __init__(self, run, buffers=(), **parts):
        super().__init__()
        self.run, self.a = run, nn.Linear(6, 6)
        for name, part in parts.items():
            setattr(self, name, part)
        for name, buffer in dict(buffers).items():
            self.register_buffer(name, buffer)
        self.head = nn.Linear(6, 3)

    def forward(self, inputs):
        return self.head(self.run(self, inputs))


def layer(inner):
    return Net(lambda net, x: net.b(net.a(x)), b=inner)


def rebinding(net, x):
    net.a.weight.data = torch.renorm(net.a.weight.data, 2, 0, 0.5)
    return net.a(x)


def replacing(net, x):
    net.a.weight = nn.Parameter(net.a.weight.detach().clamp(-9, 9))
    return net.a(x)


def observing(net, x):
    if net.training:
        net.peak = x.abs().amax(0) if net.peak is None or not len(net.peak) else net.peak + 0.1
    return net.a(x) / (net.peak if net.peak is not None and len(net.peak) else 1)


def remembering(net, x):
    if net.training:
        net.past = torch.cat([net.past, x])
    return net.a(x) - net.past.sum(0) / 10


def caching(net, x):
    if net.cache.get("version") != net.a.weight._version:
        net.cache.update(version=net.a.weight._version, norm=net.a.weight.detach().norm())
    return net.a(x) / net.cache["norm"]


def differentiating(net, x):
    x = x.requires_grad_()
    return torch.autograd.grad(net.a(x).tanh().sum(), x, create_graph=True)[0]


def teaching(net, x):
    if net.training:
        net.teacher.weight.data = torch.lerp(net.teacher.weight, net.a.weight.detach(), 0.1)
    return net.a(x) * net.teacher(x)


def with_a_teacher():
    net = Net(teaching, teacher=nn.Linear(6, 6).requires_grad_(False))
    net.teacher.load_state_dict(net.a.state_dict())
    return net


def in_autocast(net, x):
    with torch.autocast("cpu", torch.bfloat16):
        return net.a(x).float()


def with_hooks():
    seen = []
    net = Net(lambda net, x: net.a(x) + net.seen.pop() ** 2, seen=seen)
    net.a.register_forward_hook(lambda module, inputs, output: seen.append(output))
    net.a.weight.register_hook(lambda gradient: 3 * gradient)
    net.a.bias.register_post_accumulate_grad_hook(lambda p: p.grad.mul_(2) is None or None)
    return net


def with_a_hook_that_runs_once():
    def calibrate(module, inputs):
        if module.training:
            module.scale = float(inputs[0].std())
            handle.remove()

    net = Net(lambda net, x: net.a(x) * net.scale, scale=1.0)
    handle = net.register_forward_pre_hook(calibrate)
    return net


def with_a_view():
    net = Net(lambda net, x: net.a(x) @ net.mirror)
    net.mirror = net.a.weight.detach().T
    return net


def tied():
    net = Net(lambda net, x: net.b(net.a(x).tanh()), b=nn.Linear(6, 6), unused=nn.Linear(2, 2))
    net.b.weight = net.a.weight
    return net


def recurrent(kind):
    return Net(lambda net, x: net.b(x.view(-1, 3, 2))[0][:, -1], b=kind(2, 6, 2, batch_first=True))


def as_complex(x):
    return torch.view_as_complex(x.reshape(-1, 3, 2))


def rotating(net, x):
    return torch.view_as_real(as_complex(net.a(x)) * net.turns.conj()).flatten(1)


def turns():
    return torch.polar(torch.ones(3), torch.rand(3))


def looking_up(table):
    return Net(lambda net, x: net.b((x > 0).sum(1)), b=table)


def quantising():
    from torch.ao.quantization import default_per_channel_weight_fake_quant as fake

    return Net(lambda net, x: linear(x, net.b(net.a.weight)), b=fake())


ZOO = {
    "plain": lambda: nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5), nn.PReLU(), nn.Linear(5, 3)),
    "rebinds its data": lambda: Net(rebinding),
    "replaces its parameter": lambda: Net(replacing),
    "reentrant checkpoint": lambda: Net(
        lambda net, x: checkpoint(net.a, x.requires_grad_(), use_reentrant=True)
    ),
    "checkpoint": lambda: Net(
        lambda net, x: checkpoint(net.b, net.a(x), use_reentrant=False), b=nn.BatchNorm1d(6)
    ),
    "complex buffer": lambda: Net(rotating, {"turns": turns()}),
    "complex weight": lambda: Net(rotating, turns=nn.Parameter(turns())),
    "weight viewed as complex": lambda: Net(
        lambda net, x: net.a(x) * net.odd * as_complex(net.w).abs().sum(),
        odd=nn.Parameter(torch.ones(1)),
        w=nn.Parameter(torch.randn(6)),
    ),
    "float64 buffer": lambda: Net(
        lambda net, x: net.a((x + net.time - 1e9).float()),
        {"time": torch.tensor(1e9 + 0.5, dtype=torch.float64)},
    ),
    "buffer sized by a batch": lambda: Net(observing, {"peak": torch.zeros(0)}),
    "buffer made by a batch": lambda: Net(observing, {"peak": None}),
    "growing buffer": lambda: Net(remembering, {"past": torch.zeros(0, 6)}),
    "sparse buffer": lambda: Net(
        lambda net, x: (net.graph @ net.a(x).T).T, {"graph": torch.eye(6).flip(0).to_sparse()}
    ),
    "fake quantisation": quantising,
    "cache by version": lambda: Net(caching, cache={}),
    "derivative in forward": lambda: Net(differentiating),
    "autocast": lambda: Net(in_autocast),
    "bfloat16 base": lambda: Net(
        lambda net, x: net.a(net.b(x.bfloat16()).float()),
        b=nn.Linear(6, 6).bfloat16().requires_grad_(False),
    ),
    "weight norm": lambda: layer(parametrizations.weight_norm(nn.Linear(6, 6))),
    "old weight norm": lambda: layer(nn.utils.weight_norm(nn.Linear(6, 6))),
    "spectral norm": lambda: layer(parametrizations.spectral_norm(nn.Linear(6, 6))),
    "old spectral norm": lambda: layer(nn.utils.spectral_norm(nn.Linear(6, 6))),
    "orthogonal": lambda: layer(parametrizations.orthogonal(nn.Linear(6, 6))),
    "pruned": lambda: layer(prune.l1_unstructured(nn.Linear(6, 6), "weight", 0.5)),
    "LSTM": lambda: recurrent(nn.LSTM),
    "GRU": lambda: recurrent(nn.GRU),
    "attention": lambda: Net(
        lambda net, x: net.b(x.view(-1, 3, 2)).flatten(1),
        b=nn.TransformerEncoderLayer(2, 1, 4, dropout=0, batch_first=True),
    ),
    "channels last": lambda: Net(
        lambda net, x: net.b(x.view(-1, 2, 3, 1)).flatten(1),
        b=nn.Conv2d(2, 2, 3, padding=1).to(memory_format=torch.channels_last),
    ),
    "sparse embedding": lambda: looking_up(nn.Embedding(7, 6, sparse=True)),
    "renormalised embedding": lambda: looking_up(nn.Embedding(7, 6, max_norm=1)),
    "tied and unused": tied,
    "view of a weight": with_a_view,
    "moving average of the weights": with_a_teacher,
    "hooks": with_hooks,
    "hook that runs once": with_a_hook_that_runs_once,
}
# Later releases of torch have dropped it.
if hasattr(torch.jit, "script"):
    ZOO["TorchScript"] = lambda: layer(
        torch.jit.script(nn.Sequential(nn.BatchNorm1d(6), nn.Tanh()))
    )


def built(name):
    torch.manual_seed(1)
    return ZOO[name]()


@pytest.mark.parametrize("name", ZOO)
def test_a_slot_follows_a_plain_loop_whatever_else_its_process_does(name):
    task = task_of(lambda: TorchTask(built(name), cross_entropy, (INPUTS, CLASSES)))
    model, slot, other = built(name), task.objective(0), task.objective(1)
    x = task.initial()
    for step, rows in enumerate(np.arange(18).reshape(3, 6)):
        other.difference(2 * x, x, SOME), slot.measure(x), task.evaluate(x / 2, other.buffers())
        found = slot.gradient(x, Batch(rows, step))
        expected = plain_gradient(model, cross_entropy(model(INPUTS[rows]), CLASSES[rows]))
        assert expected.any()
        assert found.tolist() == expected.tolist()
        with torch.no_grad():
            for p in trainable(model):
                p -= 0 if p.grad is None else 0.5 * p.grad.to_dense()
        x = flat(trainable(model)).float().numpy()

    saved, expected = load(save(task.tensors(x, slot.buffers()))), model.state_dict()
    for key in saved.keys() - {"past"}:
        assert torch.equal(saved[key], expected[key].to_dense()), key
    assert saved.keys() == expected.keys() or name == "bfloat16 base"
    again, buffers = task.vector({key: value.numpy() for key, value in saved.items()})
    assert again.tolist() == x.tolist()
    assert buffers is None or buffers.tolist() == slot.buffers().tolist()


def test_a_late_buffer_can_be_taken_back_to_before_its_first_batch():
    name = "buffer sized by a batch"
    task = task_of(lambda: TorchTask(built(name), cross_entropy, (INPUTS, CLASSES)))
    slot, x = task.objective(0), task.initial()
    before, first = slot.buffers(), slot.gradient(x, SOME)
    assert slot.buffers().tolist() == [1, *INPUTS[SOME.indices].abs().amax(0).tolist()]
    slot.load_buffers(before)
    assert slot.gradient(x, SOME).tolist() == first.tolist()


def test_a_late_buffer_that_the_server_cannot_foresee_is_named():
    name = "buffer sized by a batch"
    task = task_of(lambda: TorchTask(built(name), cross_entropy, lambda slot: (INPUTS, CLASSES)))
    with pytest.raises(UserError, match=r"buffer peak began with shape \(0,\).*pass one batch"):
        task.objective(0).gradient(task.initial(), SOME)


def test_two_parameters_in_one_memory_are_refused():
    def factory():
        net = layer(nn.Linear(6, 6))
        net.b.weight = nn.Parameter(net.a.weight.T)
        return TorchTask(net, cross_entropy, (INPUTS, CLASSES))

    with pytest.raises(UserError, match=r"a\.weight and b\.weight .* same memory"):
        task_of(factory)


def test_a_model_that_an_earlier_run_has_changed_is_refused():
    spec = TorchTask(built("moving average of the weights"), cross_entropy, (INPUTS, CLASSES))
    checked, task = task_of(lambda: spec), task_of(lambda: spec)
    assert task.initial().tolist() == checked.initial().tolist()
    task.objective(0)
    with pytest.raises(UserError, match="earlier run"):
        task_of(lambda: spec)


def test_autocast_joins_a_bfloat16_base_to_a_float32_head():
    def model():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(6, 6).bfloat16().requires_grad_(False), nn.Linear(6, 3))

    held = model()
    task = task_of(
        lambda: TorchTask(held, cross_entropy, (INPUTS, CLASSES), autocast=torch.bfloat16)
    )
    with torch.autocast("cpu", torch.bfloat16):
        loss = cross_entropy((plain := model())(INPUTS), CLASSES)
    found = task.objective(0).gradient(task.initial(), Batch(None, 0))
    assert found.tolist() == plain_gradient(plain, loss).tolist()
    assert held[0].weight.dtype == torch.bfloat16
    assert task.tensors(task.initial(), None).keys() == {"1.weight", "1.bias"}


@pytest.mark.parametrize(
    ("width", "asked", "saved"), [(6, None, True), (10**5, None, False), (10**5, True, True)]
)
def test_frozen_weights_are_saved_unless_they_are_a_base(width, asked, saved):
    def factory():
        model = looking_up(nn.Embedding(width + 1, 6).requires_grad_(False))
        return TorchTask(model, cross_entropy, (INPUTS, CLASSES), save_frozen=asked)

    task = task_of(factory)
    assert ("b.weight" in task.tensors(task.initial(), None)) == saved
    assert ("not saved" in task.description()["model"]) != saved


def test_a_saved_model_that_is_another_is_refused_by_name():
    def factory():
        return TorchTask(
            layer(nn.Linear(6, 6).requires_grad_(False)), cross_entropy, (INPUTS, CLASSES)
        )

    task = task_of(factory)
    good = task.tensors(task.initial(), None)
    assert task.shapes()[0] == ("a.weight", (6, 6))
    for change, message in [
        ({"extra": np.ones(1)}, "has extra, which"),
        ({"a.bias": np.ones(7)}, r"a\.bias has shape \(7,\)"),
        ({"a.bias": np.full(6, np.nan)}, "not finite"),
        ({"b.bias": good["b.bias"] + 1}, r"b\.bias differs"),
        ({"a.bias": None}, r"lacks a\.bias"),
    ]:
        with pytest.raises(UserError, match=message):
            task.vector({k: v for k, v in (good | change).items() if v is not None})


def test_the_models_fingerprint_follows_its_layers_and_frozen_weights_only():
    def fingerprint(activation=nn.LeakyReLU, slope=0.1, frozen=1.0, seed=0):
        def factory():
            base = nn.Linear(6, 6, bias=False).requires_grad_(False)
            base.weight.fill_(frozen)
            model = nn.Sequential(base, activation(slope), nn.BatchNorm1d(6), nn.Linear(6, 3))
            return TorchTask(model, cross_entropy, (INPUTS, CLASSES))

        task = task_of(factory, seed=seed)
        task.objective(0).gradient(task.initial(), SOME)
        return task.model_fingerprint()

    found = [fingerprint(), fingerprint(nn.ELU), fingerprint(slope=0.2), fingerprint(frozen=2)]
    assert len(set(found)) == 4
    assert fingerprint(seed=1) == found[0]


@dataclass(frozen=True)
class Fields:
    x: torch.Tensor


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (namedtuple("Named", "x"), lambda value: value.x),
        (Fields, lambda value: value.x),
        (lambda x: UserDict(x=x), lambda value: value["x"]),
        (lambda x: MappingProxyType({"x": [x]}), lambda value: value["x"][0]),
    ],
)
def test_tensors_are_converted_and_copied_inside_any_container(wrap, unwrap):
    def collate(rows):
        return wrap(INPUTS[rows].double()), CLASSES[rows]

    def factory():
        model = Net(lambda net, value: net.a(unwrap(value).add_(1)))
        return TorchTask(model, cross_entropy, range(40), collate_fn=collate)

    task = task_of(factory)
    assert not task.objective(0).difference(task.initial(), task.initial(), SOME).any()


@pytest.mark.parametrize(
    ("error", "retry"),
    [
        (MemoryError(), True),
        (torch.OutOfMemoryError("CUDA out of memory"), True),
        (OSError(5, "Input/output error"), True),
        (FileNotFoundError(2, "No such file"), False),
        (KeyError("x"), False),
    ],
)
def test_only_a_machines_failures_are_worth_a_retry(error, retry):
    def factory():
        raise error

    with pytest.raises(UserError, match=r"test_model_zoo\.py, line") as raised:
        task_of(factory)
    assert isinstance(raised.value, MachineError) == retry


def test_threads_may_train_and_evaluate_at_once():
    task = task_of(lambda: TorchTask(built("hooks"), cross_entropy, (INPUTS, CLASSES)))
    slot, x, found = task.objective(0), task.initial(), []
    jobs = [lambda: slot.gradient(x, SOME).tolist(), lambda: task.evaluate(2 * x, None)]
    expected = [job() for job in jobs]
    threads = [
        threading.Thread(target=lambda job=job: found.extend(job() for _ in range(20)))
        for job in jobs
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert [found.count(value) for value in expected] == [20, 20]
