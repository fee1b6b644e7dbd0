from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.datasets import dump_svmlight_file, make_classification
from sklearn.linear_model import LogisticRegression

from benchmarks.cluster import read_rounds
from byzmarina.aggregators.pipeline import RULES
from byzmarina.attacks.catalogue import ATTACKS
from byzmarina.errors import UserError
from byzmarina.settings import load_config
from byzmarina_cli import api
from runs import train

A9A_OPTIMUM = 0.4871001590012879
ENGINES = ["inprocess", pytest.param("grpc", marks=pytest.mark.slow)]
QUICK = "output.rounds=evaluated checkpoint.enabled=false"


@pytest.fixture
def paper(a9a):
    return f"task.data={a9a} rounds=4000 method.step_size=0.5 method.p=0.005 {QUICK}"


@pytest.mark.parametrize(
    ("attack", "engine"),
    [
        ("alie", "inprocess"),
        *(
            pytest.param(attack, "grpc", marks=pytest.mark.slow)
            for attack in ("none", "label-flip", "bit-flip", "alie", "ipm")
        ),
    ],
)
def test_the_papers_experiment(paper, attack, engine, tmp_path):
    summary = train(tmp_path, paper, f"attack.name={attack}", engine=engine)
    assert abs(summary["objective"] - A9A_OPTIMUM) < 1e-9
    assert summary["attacked_rounds"] == (0 if attack == "none" else 4000)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("baseline", "floor"),
    [
        ("method.name=momentum attack.name=alie", 1e-6),
        ("aggregator.name=mean attack.name=label-flip", 1e-3),
    ],
)
def test_the_baselines_stall(paper, baseline, floor, engine, tmp_path):
    assert floor < train(tmp_path, paper, baseline, engine=engine)["objective"] - A9A_OPTIMUM < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("attack", ["nan", "inf", "huge", "wrong-length", "silent"])
def test_a_broken_slot_over_grpc(paper, attack, tmp_path):
    summary = train(tmp_path, paper, f"attack.name={attack} cluster.round_timeout=2", engine="grpc")
    assert abs(summary["objective"] - A9A_OPTIMUM) < 1e-9


@pytest.mark.parametrize(
    "attack", [*(a for a in ATTACKS if "backdoor" not in a), "alie attack.z=optimal"]
)
def test_the_default_converges_under_every_attack(attack, tmp_path):
    summary = train(tmp_path, QUICK, f"rounds=auto attack.name={attack}")
    assert summary["status"] == "completed"
    assert summary["gap"] < 1e-9
    reason = {"nan": "non-finite", "inf": "non-finite", "wrong-length": "wrong-length"}.get(attack)
    assert summary["rejected"] == ({reason: summary["rounds"]} if reason else {})


@pytest.mark.parametrize("rule", RULES)
def test_the_mean_fails_where_each_robust_rule_holds(rule, tmp_path):
    cluster = "cluster.workers=7 cluster.byzantine=1 attack.name=gaussian attack.scale=5 rounds=300"
    summary = train(
        tmp_path,
        QUICK,
        cluster,
        f"method.name=byz-page aggregator.name={rule} aggregator.trusted=0",
    )
    assert summary["gap"] > 0.1 if rule == "mean" else summary["gap"] < 1e-6


@pytest.mark.parametrize(
    "method",
    [
        "byz-page method.sampling=importance",
        "byz-page task.dtype=float32",
        "byz-vr-marina compressor.shared=false",
        "byz-vr-marina compressor.name=quantize compressor.bits=4",
        "byz-vr-marina-2",
        "byz-dasha-page",
        "byrd-saga method.sampling=importance",
        "byz-ef21 compressor.downlink=true",
    ],
)
def test_automatic_settings_converge_linearly_under_alie(method, tmp_path):
    assert (
        train(tmp_path, QUICK, f"rounds=auto attack.name=alie method.name={method}")["gap"] < 1e-9
    )


def test_defaults_find_scikit_learns_optimum_on_new_data(tmp_path):
    features, labels = make_classification(900, 25, n_informative=10, flip_y=0.1, random_state=3)
    features /= features.std(axis=0)
    dump_svmlight_file(features, labels + 1, str(tmp_path / "data"), zero_based=False)
    api.run(
        {"task": {"data": str(tmp_path / "data")}, "output": {"report": False}},
        tmp_path / "run",
        engine="inprocess",
    )
    theirs = LogisticRegression(alpha=9, fit_intercept=False, tol=1e-12).fit(features, labels)
    ours = load_file(tmp_path / "run" / "model.safetensors")["weight"]
    np.testing.assert_allclose(ours, theirs.coef_[0], atol=2e-4)


@pytest.mark.parametrize(
    "length", ["rounds=2000", "rounds=2000 output.evaluate_every=2000", "rounds=4"]
)
def test_a_diverging_run_says_what_to_lower(length, tmp_path):
    summary = train(tmp_path, "method.step_size=1000", length)
    assert summary["status"] == "diverged"
    assert "lower method.step_size" in summary["message"]
    assert np.isfinite(load_file(tmp_path / "model.safetensors")["weight"]).all()


def test_more_silent_slots_than_tolerated_stall_and_are_named(tmp_path):
    summary = train(tmp_path, "attack.name=silent attack.count=2")
    assert summary["status"] == "stalled"
    assert "[3, 4]" in summary["message"]


def test_an_absent_slot_is_not_taken_for_a_liar_but_an_invalid_one_is(tmp_path):
    tight = "cluster.workers=3 cluster.byzantine=1"
    assert train(tmp_path / "absent", tight, "attack.name=silent")["status"] == "stalled"
    assert train(tmp_path / "invalid", tight, "attack.name=nan")["status"] == "completed"


@pytest.mark.parametrize("attack", ["huge", "nan", "bit-flip"])
def test_a_server_without_data_is_not_misled_by_reports(attack, tmp_path):
    features, labels = make_classification(1000, 10, random_state=0)
    for slot in range(5):
        dump_svmlight_file(
            features[slot::5], labels[slot::5], str(tmp_path / f"{slot}.svm"), zero_based=False
        )
    task = {"worker_data": str(tmp_path / "{slot}.svm"), "features": 10, "labels": [0, 1]}
    settings = {
        "seed": 0,
        "rounds": 600,
        "task": task,
        "attack": {"name": attack},
        "output": {"report": False},
    }
    summary = api.run(settings, tmp_path / "run", engine="inprocess")
    assert (summary["status"], summary["estimated"], summary["gap"]) == ("completed", True, None)
    assert 0.05 < summary["objective"] < 0.4
    assert summary["accuracy"] > 0.9


def test_a_million_sparse_features_train(tmp_path):
    rows = (f"{(-1) ** i:+d} {1 + i % 2}:1 {1000 + 4999 * i}:1 1000000:0.1\n" for i in range(199))
    (tmp_path / "wide").write_text("".join(rows))
    summary = train(
        tmp_path / "run", f"task.data={tmp_path / 'wide'} method.name=byz-page rounds=10", QUICK
    )
    assert summary["dimension"] == 1_000_000
    assert summary["objective"] < 0.5 * summary["initial_objective"]


def test_the_example_plug_ins_train(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "plugins" / "config.toml"
    summary = api.run(load_config(example, ["output.report=false"]), tmp_path, engine="inprocess")
    assert summary["gap"] < 0.02
    assert summary["attacked_rounds"] == 1000
    assert read_rounds(tmp_path)[0]["slot_bytes"]["up"]["payload"] == [6 * 8] * 5


def test_a_cluster_that_cannot_fit_in_memory_is_refused(tmp_path):
    (tmp_path / "data").write_text("+1 1:1\n-1 2:1\n")
    with pytest.raises(UserError, match="1024 slots of 50,000,000 parameters need at least"):
        vast = "task.features=50000000 cluster.workers=1024"
        train(tmp_path / "run", f"task.data={tmp_path / 'data'}", vast)


@pytest.mark.parametrize(("change", "holds"), [("", True), ("method.gradient_clip=0", False)])
@pytest.mark.slow
def test_clipping_holds_masked_momentum_against_a_constant_vector(
    change, holds, fashion_mnist, tmp_path
):
    summary = train(
        tmp_path,
        "method.name=masked-momentum attack.name=level attack.strength=1",
        "cluster.workers=10 rounds=600",
        f"task.name=mlp task.data={fashion_mnist} task.partition=dirichlet task.normalize=false",
        f"output.evaluate_every=200 {change}",
    )
    assert (summary["status"] == "completed" and summary["accuracy"] > 0.7) == holds
