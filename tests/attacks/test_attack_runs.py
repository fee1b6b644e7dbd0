"""What the server receives from the attackers in real runs."""

import numpy as np
import pytest

from byzmarina.adversary.roles import make_participant
from byzmarina.aggregators import Pipeline, Round
from byzmarina.attacks import ATTACKS, Attack
from byzmarina.errors import UserError
from byzmarina.methods import Call, make_method
from byzmarina.tasks import make_task
from byzmarina.training.feed import Feed
from byzmarina.training.replica import Replica
from runs import SMALL, config, model_bytes, train

CLUSTER = "cluster.workers=7 cluster.byzantine=2 task.partition=dirichlet"
NETWORK = f"{CLUSTER} task.name=mlp task.data=digits task.hidden=[8]"
DENSE = "method.name=sgd compressor.name=none"
REMEMBERING = "aggregator.name=recognition"
CRAFTED = [name for name, attack in ATTACKS.items() if attack.rounding == "unbiased"]


class Numbered(Attack):
    calls = 0

    def craft(self, view):
        Numbered.calls += 1
        return np.outer(view.attackers, np.ones(view.size))[: self.options.get("rows")]


class Probing(Attack):
    foreseen = None

    def craft(self, view):
        vector = view.honest.mean(axis=0) + 1
        view.defence(-vector)
        Probing.foreseen = view.defence(vector)
        return vector


class Bench:
    """The attackers of a run, answering made-up honest rows."""

    def __init__(self, *overrides):
        settings = config(CLUSTER, *overrides)
        task = make_task(settings)
        self.method = method = make_method(settings, task)
        self.attackers = [make_participant(method, task, slot) for slot in (5, 6)]
        self.replica = Replica.starting_at(task.initial(), method)
        self.honest = np.random.default_rng(0).normal(size=(5, task.dimension)).astype(task.dtype)

    def rows(self, number, present=(0, 1, 2, 3, 4)):
        call, feed = Call(number), Feed([*present], self.honest[[*present]], None, None, 0)
        answers = (each.answer(call, self.replica, feed) for each in self.attackers)
        return np.array([self.method.uplink(call, 5).decode(answer) for answer in answers])


def test_attackers_send_different_rows_from_one_crafting():
    bench, before = Bench(DENSE, f"attack.name={__name__}:Numbered"), Numbered.calls
    assert bench.rows(1)[:, 0].tolist() == [5, 6]
    assert Numbered.calls == before + 1


def test_the_attackers_foresee_a_rule_with_a_memory_exactly():
    settings = DENSE, f"aggregator.name=recognition attack.name={__name__}:Probing"
    bench, rng, state = Bench(*settings), np.random.default_rng(1), {}
    server = Pipeline(bench.method.config.aggregator)
    for number in range(1, 41):
        if number == 20:
            saved, bench = bench.attackers[0].state(), Bench(*settings)
            bench.attackers[1].restore(saved)
        bench.honest[:] = rng.normal(size=bench.honest.shape)
        present = [slot for slot in range(5) if slot != number % 7]
        rows = np.vstack([bench.honest[present], bench.rows(number, present)])
        current = Round([*present, 5, 6], 2, 0, None, rows.shape[1], 7)
        assert (server.defend(rows, current, state).aggregate == Probing.foreseen).all()
    assert state["scores"][5:].min() > state["threshold"]


def last_verdict(attack):
    """Of `recognition`, after rounds in which each honest slot has a small bias of its own."""
    bench = Bench(NETWORK, DENSE, REMEMBERING, attack)
    server, state = Pipeline(bench.method.config.aggregator), {}
    rng, biases = np.random.default_rng(1), 0.1 * bench.honest
    for number in range(1, 151):
        bench.honest[:] = biases + rng.normal(size=biases.shape)
        rows = np.vstack([bench.honest, bench.rows(number)])
        verdict = server.defend(rows, Round(range(7), 2, 0, None, rows.shape[1], 7), state)
    return verdict


def test_an_evader_keeps_the_weight_that_a_drift_loses():
    assert last_verdict("attack.name=drift attack.strength=0.5").weights[5:].max() < 0.07
    assert last_verdict("attack.name=evader attack.strength=0.5").weights[5:].min() > 0.1


def test_framing_lifts_its_victims_scores_over_the_rest():
    scores = last_verdict("attack.name=framing").scores
    assert scores[:2].min() > 1.3 * scores[2:].max()


def test_a_wrong_shape_is_named():
    bench = Bench(DENSE, f"attack.name={__name__}:Numbered attack.options.rows=1")
    with pytest.raises(UserError, match="each of the 2 attackers, but gave shape"):
        bench.rows(1)


def test_a_weak_push_survives_three_levels():
    bench = Bench("method.name=sgd compressor.name=quantize compressor.bits=2 attack.name=drift")
    exact = Bench(DENSE, "attack.name=drift").rows(1)[0]
    sent = np.concatenate([bench.rows(number) for number in range(1, 401)])
    assert len(np.unique(sent[0])) == 3
    assert abs(sent.mean(axis=0) - exact).max() < 0.06 * abs(exact).max()


def test_insiders_hold_shares_of_their_own():
    first, second = Bench(DENSE, "attack.name=insider attack.strength=0").rows(1)
    task = make_task(config(CLUSTER, "attack.name=insider"))
    assert task.objective(5).samples != task.objective(6).samples
    assert max(task.objective(slot).samples for slot in (5, 6)) < 400
    assert first.any()
    assert (first != second).any()


def test_attackers_agree_without_a_seed_or_a_shared_process(monkeypatch):
    monkeypatch.delitem(SMALL, "seed")
    one, other = (Bench(DENSE, "attack.name=insider attack.direction=signs") for _ in range(2))
    assert (one.rows(1) == other.rows(1)).all()


def test_a_checkpoint_after_an_answer_repeats_that_answer():
    steady, resumed = (Bench(DENSE, "attack.name=rop") for _ in range(2))
    steady.rows(1)
    second = steady.rows(2, present=(0, 2, 4))
    for old, new in zip(steady.attackers, resumed.attackers, strict=True):
        new.restore(old.state())
    assert (resumed.rows(2, present=(0, 2, 4)) == second).all()
    assert (resumed.rows(3) == steady.rows(3)).all()


@pytest.mark.parametrize("name", CRAFTED)
def test_every_attack_is_accepted_on_a_network(name, tmp_path):
    attack = f"attack.name={name} attack.period=3"
    summary = train(tmp_path / "run", NETWORK, REMEMBERING, attack, "rounds=12")
    assert (summary["status"], summary["rejected"]) == ("completed", {})


@pytest.mark.parametrize(
    "method",
    [
        "method.name=byz-vr-marina",
        "method.name=byz-vr-marina compressor.shared=false",
        "method.name=byz-ef21",
        "method.name=br-diana compressor.bits=4",
    ],
)
def test_an_insider_that_does_not_push_lets_training_work(method, tmp_path):
    summary = train(tmp_path / "run", CLUSTER, method, "attack.name=insider attack.strength=0")
    assert (summary["status"], summary["rejected"]) == ("completed", {})
    assert summary["objective"] < np.log(2)


def test_a_backdoor_takes_against_a_mean_and_not_on_a_clean_run(tmp_path):
    settings = f"{NETWORK} {DENSE} rounds=150 aggregator.name=mean attack.target=3"
    clean = train(tmp_path / "clean", settings)
    attacked = train(tmp_path / "attacked", settings, "attack.name=scaled-backdoor")
    assert clean["metrics"]["backdoor_success"] < 0.2
    assert attacked["metrics"]["backdoor_success"] > 0.8


@pytest.mark.parametrize("name", ["inside-evader", "poisoned-fl"])
def test_resuming_changes_no_bit(name, tmp_path):
    settings = NETWORK, REMEMBERING, f"attack.name={name} rounds=25 checkpoint.every_rounds=10"
    train(tmp_path, *settings)
    expected = model_bytes(tmp_path)
    last = max((tmp_path / "checkpoints").glob("round-*"))
    for lost in (last, tmp_path / "summary.json", tmp_path / "model.safetensors"):
        lost.unlink()
    train(tmp_path, *settings, resume=True)
    assert "resumed from round 20" in (tmp_path / "rounds.jsonl").read_text()
    assert model_bytes(tmp_path) == expected


def test_a_task_that_cannot_be_poisoned_says_so(tmp_path):
    with pytest.raises(UserError, match="backdoor needs a network"):
        train(tmp_path / "run", "attack.name=backdoor")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "slots_per_process"), [("evading-backdoor", 2), ("poisoned-fl", 7), ("framing", 7)]
)
def test_both_engines_agree(name, slots_per_process, tmp_path):
    settings = f"{NETWORK} {REMEMBERING} attack.name={name}"
    settings += f" cluster.slots_per_process={slots_per_process}"
    train(tmp_path / "here", settings)
    train(tmp_path / "there", settings, engine="grpc")
    assert model_bytes(tmp_path / "here") == model_bytes(tmp_path / "there")
