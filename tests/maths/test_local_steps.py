"""The methods with local steps, against plain `torch.optim` loops."""

import copy
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from byzmarina.arrays import storable
from byzmarina.config.local import LocalConfig
from byzmarina.errors import UserError
from byzmarina.methods import Call, make_method
from byzmarina.methods.inner import Inner
from byzmarina.randomness import derive, generator, make_secret
from byzmarina.settings.checks import check_config
from byzmarina.tasks import TorchTask, make_task
from byzmarina_cli import api
from runs import config, model_bytes, train

N, H, ROUNDS, BATCH, SAMPLES, STEP, WARMUP = 2, 3, 6, 4, 30, 0.01, 4
RNG = np.random.default_rng(0)
INPUTS, LABELS = torch.tensor(RNG.normal(size=(SAMPLES, 64))), torch.arange(SAMPLES) % 3
SMALL = (
    f"task.name={__name__}:make task.partition=full task.dtype=float64 cluster.workers={N} "
    f"rounds={ROUNDS} local.steps={H} method.batch_size={BATCH} output.evaluate_every=100"
)
EXACT = (
    f"{SMALL} local.step_size={STEP} local.schedule=linear local.warmup={WARMUP} "
    "method.gradient_clip=0.5 checkpoint.enabled=false compressor.downlink=false"
)
NAMES = ["local-steps", "fedavg", "diloco", "sparseloco"]
DIGITS = "task.name=mlp task.data=digits task.normalize=false output.evaluate_every=1000"


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 24), nn.Tanh(), nn.Linear(24, 3)).double()


def make():
    data = torch.utils.data.TensorDataset(INPUTS, LABELS)
    return TorchTask(network(), nn.CrossEntropyLoss(), data)


def flat(model):
    return parameters_to_vector(model.parameters()).detach()


class Site:
    """A plain training loop. Only its batches are drawn as the product draws them."""

    def __init__(self, slot, optimizer):
        self.slot, self.model = slot, network()
        self.optimizer = optimizer(self.model.parameters(), lr=STEP)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer, lambda t: (1 - t / (ROUNDS * H)) * min(1, (t + 1) / WARMUP)
        )

    def train(self, number, start):
        vector_to_parameters(start.clone(), self.model.parameters())
        for step in range(H):
            rng = generator(derive(make_secret(0, f"slot {self.slot}"), "samples", number), step)
            rng.bit_generator.random_raw()
            batch = (rng.random(BATCH) * SAMPLES).astype(int)
            self.optimizer.zero_grad()
            nn.functional.cross_entropy(self.model(INPUTS[batch]), LABELS[batch]).backward()
            norm = parameters_to_vector(p.grad for p in self.model.parameters()).norm()
            for parameter in self.model.parameters():
                parameter.grad *= min(1, 0.5 / norm)
            self.optimizer.step()
            self.schedule.step()
        return flat(self.model)


def assert_ends_at(expected, out, *overrides):
    train(out, EXACT, *overrides)
    saved = load_file(out / "model.safetensors")
    ours = np.concatenate([saved[name].ravel() for name in network().state_dict()])
    assert (expected - flat(network())).abs().max() > 1e-3
    np.testing.assert_allclose(ours, expected.detach(), atol=1e-12)


@pytest.mark.parametrize(
    ("settings", "inner", "outer"),
    [
        ("method.name=fedavg", torch.optim.SGD, {"lr": 1}),
        ("method.name=diloco", torch.optim.AdamW, {"lr": 0.7, "momentum": 0.9, "nesterov": True}),
        (
            "method.name=fedavg local.optimizer=torch.optim:RMSprop local.options.momentum=0.5",
            partial(torch.optim.RMSprop, momentum=0.5),
            {"lr": 1},
        ),
    ],
)
def test_fedavg_and_diloco(tmp_path, settings, inner, outer):
    x, sites = flat(network()), [Site(slot, inner) for slot in range(N)]
    server = torch.optim.SGD([x], **outer)
    for number in range(1, ROUNDS + 1):
        x.grad = x - sum(site.train(number, x) for site in sites) / N
        server.step()
    assert_ends_at(x, tmp_path, settings)


def test_sparseloco(tmp_path):
    x, sites = flat(network()), [Site(slot, torch.optim.AdamW) for slot in range(N)]
    errors, sizes = torch.zeros(N, len(x)).double(), [p.numel() for p in network().parameters()]
    for number in range(1, ROUNDS + 1):
        sent = torch.zeros_like(errors)
        for site, error, message in zip(sites, errors, sent, strict=True):
            error.mul_(0.95).add_(x - site.train(number, x))
            for whole, kept in zip(error.split(sizes), message.split(sizes), strict=True):
                top = whole.abs().topk(max(1, round(len(whole) / 64))).indices
                kept[top] = whole[top]
        errors -= sent
        x = x - sent.mean(0)
    # A compressor that is named has no `bits`, so the values are exact.
    assert_ends_at(x, tmp_path, "method.name=sparseloco compressor.name=top-k")


def test_local_steps_joins_one_block_of_each_own_model_a_round(tmp_path):
    inner = partial(torch.optim.AdamW, betas=(0.0, 0.99))
    x, sites = flat(network()), [Site(slot, inner) for slot in range(N)]
    models, blocks = [x.clone() for _ in sites], [x[first::3].clone() for first in range(3)]
    server = torch.optim.SGD(blocks, lr=1, momentum=0.4, nesterov=True)
    for number in range(1, ROUNDS + 1):
        models = [site.train(number, model) for site, model in zip(sites, models, strict=True)]
        turn = (number - 1) % 3
        server.zero_grad()
        blocks[turn].grad = blocks[turn] - sum(model[turn::3] for model in models) / N
        server.step()
        for model in [x, *models]:
            model[turn::3] = blocks[turn]
    assert_ends_at(x, tmp_path, "compressor.name=rand-k compressor.ratio=0.34 optimizer.beta1=0.4")


def method_of(*overrides):
    settings = config(SMALL, *overrides)
    return make_method(settings, make_task(settings))


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
@pytest.mark.parametrize(("missed", "dropped"), [(0, []), (1, [1]), (2, [1, 2]), (9, [0, 1, 2])])
def test_a_missed_block_starts_again_from_the_shared_model(missed, dropped, kind):
    method, state = method_of("compressor.ratio=0.34"), {}
    x, progress = RNG.normal(size=(2, method.dimension))
    first = Call(1, 0, *method.draw(b"", 1, 1))
    encoding = method.uplink(first, 0)
    method.vector = lambda call, local: kind(progress)
    sent = encoding.decode(method.payload(first, encoding, SimpleNamespace(state=state), RNG))
    assert len(np.unique(np.sign(sent))) == 3
    progress[::3] -= sent
    for block in dropped:
        progress[block::3] = 0
    np.testing.assert_allclose(method.start(Call(2 + missed), kind(x), state), x - progress)


@pytest.mark.parametrize("name", NAMES)
def test_a_refused_round_leaves_no_trace(name):
    method = method_of(f"method.name={name} local.optimizer=adam")
    x = method.task.initial()

    def answer(number, state):
        local = SimpleNamespace(x=x, state=dict(state), gradient=np.sin)
        return method.vector(Call(number, 0, *method.draw(b"", number, 1)), local), local.state

    kept = answer(1, {})[1]
    before = copy.deepcopy(storable(kept, ""))
    answer(2, kept)
    np.testing.assert_equal(storable(kept, ""), before)
    # One who joins late, at a trained model, still chooses the step that the others did.
    x = x + 10 * np.ones_like(x) * (np.arange(len(x)) % 64 < 32)
    assert answer(3, {})[1]["step size"] == kept["step size"]


class Counting(torch.optim.Optimizer):
    """Keeps a count in its group and a plain number in its state."""

    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr, "count": 0})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        group["count"] += 1
        for weights in group["params"]:
            state = self.state[weights]
            state["sum"] = state.get("sum", 0.0) + group["lr"]
            weights -= state["sum"] / group["count"] ** 2 * weights.grad


EVERY = {
    name: kind
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and name not in ("Optimizer", "LBFGS", "SparseAdam")
}


@pytest.mark.parametrize("name", [*EVERY, f"{__name__}:Counting"])
def test_every_optimizer_goes_on_from_its_stored_state(name):
    x = RNG.normal(size=18).astype(np.float32)
    weights = [torch.tensor(x[:12]).view(3, 4), torch.tensor(x[12:]).view(2, 3)]
    options = {"fused": True} if name in ("Adam", "AdamW") else {}
    plain, state = EVERY.get(name, Counting)(weights, lr=0.05, **options), {}
    for _ in range(3):
        inner = Inner(LocalConfig(optimizer=name, step_size=0.05), [(3, 4), (2, 3)], x, state)
        for _ in range(2):
            inner.step(inner.x * inner.x, 0.05)
            for tensor in weights:
                tensor.grad = tensor * tensor
            plain.step()
        stored = storable(inner.state(), "")
        x, state = inner.x, {key: v if v.ndim else v.item() for key, v in stored.items()}
    np.testing.assert_array_equal(x, torch.cat([tensor.ravel() for tensor in weights]))


@pytest.mark.parametrize("name", NAMES)
def test_a_resumed_run_ends_at_the_same_bytes(tmp_path, name):
    settings = config(SMALL, f"method.name={name} compressor.ratio=0.34 output.evaluate_every=1")
    summary = api.run(settings, tmp_path / "whole", engine="inprocess")
    assert summary["gradients"] == ROUNDS * H * BATCH
    with pytest.raises(KeyboardInterrupt):
        saving = settings.checkpoint.model_copy(update={"every_rounds": 2})
        api.run(
            settings.model_copy(update={"checkpoint": saving}),
            tmp_path / "cut",
            engine="inprocess",
            callback=crash_at_round_five,
        )
    api.run(settings, tmp_path / "cut", engine="inprocess", resume=True)
    assert model_bytes(tmp_path / "cut") == model_bytes(tmp_path / "whole")


def crash_at_round_five(evaluation):
    if evaluation["round"] == 5:
        raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.parametrize("name", ["local-steps", "diloco", "sparseloco"])
def test_both_engines_agree(tmp_path, name):
    settings = f"{DIGITS} method.name={name} local.steps=3 rounds=12 compressor.ratio=0.25"
    for engine in ("inprocess", "grpc"):
        cluster = "attack.name=drift cluster.slots_per_process=4"
        train(tmp_path / engine, settings, cluster, engine=engine)
    assert model_bytes(tmp_path / "grpc") == model_bytes(tmp_path / "inprocess")


@pytest.mark.slow
def test_recognition_names_a_drift_and_nobody_else(tmp_path):
    summary = train(
        tmp_path, DIGITS, "local.steps=4 rounds=200 attack.name=drift task.partition=full"
    )
    assert summary["suspects"] == [4]
    assert summary["accuracy"] > 0.95


@pytest.mark.slow
def test_sites_so_small_that_they_are_all_recognised_still_learn_under_a_drift(tmp_path):
    summary = train(tmp_path, DIGITS, "local.steps=4 rounds=200 attack.name=drift")
    assert set(summary["suspects"]) <= {4}
    assert summary["accuracy"] > 0.95


@pytest.mark.slow
def test_the_linear_model_learns_by_default(tmp_path):
    assert train(tmp_path, "local.steps=4 rounds=20 attack.name=alie")["accuracy"] > 0.9


def test_steps_alone_choose_the_method_and_its_defence():
    for task in ("", DIGITS):
        chosen = config(task, "local.steps=4 rounds=1000")
        check_config(chosen)
        assert (chosen.method.name, chosen.optimizer.name) == ("local-steps", "nesterov")
        assert (chosen.aggregator.name, chosen.aggregator.pre) == ("recognition", [])
        assert (chosen.local.schedule, chosen.local.warmup) == ("cosine", 200)
    assert config(DIGITS, "local.steps=1").method.name == "masked-gradient"
    assert config(DIGITS, "method.name=diloco").compressor.name == "none"
    assert config(DIGITS, "local.steps=4 compressor.name=none").compressor.bits is None
    assert config(DIGITS, "local.steps=5 rounds=400").compressor.ratio == 0.1
    assert (
        config(DIGITS, "local.steps=5 rounds=400 cluster.participation=0.8").compressor.ratio == 1
    )
    assert config(DIGITS, "method.name=diloco optimizer.name=adamw").method.step_size == "auto"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("method.schedule=cosine", "set local.schedule"),
        ("method.warmup=5", "set local.warmup"),
        ("method.weight_decay=0.1", "local.options.weight_decay"),
        ("method.step_size=0.003", "own step is local.step_size"),
        ("local.optimizer=adamww", "did you mean 'adamw'"),
        ("local.optimizer=LBFGS", "closure"),
        ("local.optimizer=os:getcwd", "must subclass"),
        ("local.options.momentum=0.9", "unexpected keyword argument 'momentum'"),
        ("local.options.lr=0.1", "set local.step_size"),
        ("compressor.shared=false", "same block"),
        ("method.name=sparseloco compressor.name=rand-k", "needs compressor 'top-k'"),
        ("method.name=diloco compressor.name=top-k", "biased"),
    ],
)
def test_unsound_settings_are_refused(settings, words):
    with pytest.raises(UserError, match=words):
        check_config(config("local.steps=4", settings))


def test_a_worker_whose_schedule_has_ended_says_so():
    with pytest.raises(UserError, match="same rounds"):
        method_of().vector(Call(ROUNDS + 1), SimpleNamespace(state={}))
