"""Users' own training scripts, as real processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from benchmarks.cluster import Cluster, read_rounds
from byzmarina.errors import UserError
from byzmarina.tasks.script import Momentum, ScriptTask, ShapeSurvey
from byzmarina.training.reports import logged_metrics
from byzmarina_worker.script_model import Tensors
from runs import command, config, table

SCRIPT = Path(__file__).parents[1] / "scripts" / "loop.py"
EXAMPLES = Path(__file__).parents[2] / "examples" / "own_loop"
slow = pytest.mark.slow


def launch(folder, settings, plan=None, script=SCRIPT):
    options = [f"--set={pair}" for pair in f"output.report=false {settings}".split()]
    plan = json.dumps({"folder": str(folder)} | (plan or {}))
    result = command("launch", f"--out={folder / 'run'}", *options, script, plan)
    summary = folder / "run" / "summary.json"
    return result, json.loads(summary.read_text()) if summary.exists() else None


def assert_same_weights(folder, slots):
    served = load_file(folder / "run" / "model.safetensors")
    for slot in slots:
        for name, tensor in load_file(folder / f"{slot}.safetensors").items():
            np.testing.assert_array_equal(tensor, served[name])
    return served


def test_scripts_train_under_attack_and_end_with_the_servers_weights(tmp_path):
    result, summary = launch(tmp_path, "cluster.workers=3 attack.name=huge", {"1": {"forks": 1}})
    assert result.returncode == 0, result.stderr
    assert summary["rounds"] == 60 and summary["degraded_rounds"] == 0
    served = assert_same_weights(tmp_path, [0, 1])
    assert served["1.num_batches_tracked"] == 120 and (served["1.running_var"] > 0).all()
    assert summary["metrics"]["loss"] < 0.3


@slow
@pytest.mark.parametrize("optimizer", ["AdamW", "RMSprop"])
def test_without_compression_equal_workers_take_the_steps_of_the_script_alone(optimizer, tmp_path):
    plan = {"all": {"data": 5, "optimizer": optimizer, "steps": 20}}
    assert launch(tmp_path, "cluster.workers=2 compressor.name=none", plan)[0].returncode == 0
    served = assert_same_weights(tmp_path, [0, 1])
    subprocess.run(
        [sys.executable, SCRIPT, json.dumps(plan | {"folder": str(tmp_path)})], check=True
    )
    alone = load_file(tmp_path / "0.safetensors")
    # A bias before BatchNorm has a gradient of rounding errors, which Adam magnifies.
    for name in alone.keys() - {"0.bias"}:
        np.testing.assert_allclose(served[name], alone[name], atol=1e-4)


@slow
def test_one_script_that_ends_early_is_absent_and_a_second_ends_the_run(tmp_path):
    plan = {"0": {"steps": 10, "seed": 1}, "1": {"steps": 30}}
    result, summary = launch(tmp_path, "cluster.workers=4", plan)
    assert result.returncode == 0, result.stderr
    assert summary["attendance"] == [10, 30, 30, 30]
    assert "further steps change nothing" in result.stderr
    assert_same_weights(tmp_path, [1, 2, 3])


@slow
def test_local_steps_make_fewer_rounds(tmp_path):
    _, summary = launch(tmp_path, "cluster.workers=2 local.steps=6")
    assert summary["rounds"] == 10 and summary["metrics"]["loss"] < 0.3
    assert_same_weights(tmp_path, [0, 1])


@slow
def test_more_than_f_crashes_stall_the_run_at_once(tmp_path):
    result, summary = launch(tmp_path, "cluster.workers=2", {"1": {"crash": 5}})
    assert (result.returncode, summary["rounds"]) == (4, 5)
    assert "a bad batch" in result.stderr and "the script in slot 1 exited" in result.stderr


@slow
@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ({"1": {"seed": 1}, "2": {"seed": 2}}, "torch.manual_seed"),
        ({"2": {"width": 8}}, "0.weight"),
    ],
)
def test_scripts_that_do_not_match_are_told_how(plan, words, tmp_path):
    result, _ = launch(tmp_path, "cluster.workers=3", plan)
    assert result.returncode == 2 and words in result.stderr


@slow
def test_a_script_without_the_statement_ends_the_launch(tmp_path):
    (tmp_path / "plain.py").write_text("print('trained alone')")
    result, _ = launch(tmp_path, "cluster.workers=2", script=tmp_path / "plain.py")
    assert result.returncode == 2 and "without making a byzmarina.Distributed" in result.stderr


@slow
def test_a_crashed_script_and_a_killed_server_both_come_back(tmp_path):
    plan = {"folder": str(tmp_path), "all": {"steps": 400}}
    task = {"task": {"name": "loop.py", "options": {"args": [json.dumps(plan)]}}}
    settings = table("cluster.workers=2 checkpoint.every_rounds=1 rounds=300") | task
    with Cluster(tmp_path, settings) as cluster:
        cluster.start_server()
        steady = cluster.start_client(0)
        variables = {
            "SLOT": 1,
            "SERVER": f"127.0.0.1:{cluster.port}",
            "CONFIG": cluster.config_file,
            "STATE": cluster.folder / "state",
        }
        variables["CREDENTIALS"] = cluster.credentials / "slot-1"
        by_hand = os.environ | {
            f"BYZMARINA_{name}": str(value) for name, value in variables.items()
        }
        crashing = [sys.executable, SCRIPT, json.dumps(plan | {"1": {"crash": 20}})]
        assert subprocess.run(crashing, env=by_hand).returncode == 1
        restarted = cluster.start_client(1)
        cluster.wait_for_round(40)
        cluster.server.kill()
        cluster.server.wait()
        assert [each.wait(200) for each in (cluster.start_server(), steady, restarted)] == [0, 0, 0]
    assert [line["round"] for line in read_rounds(cluster.out)] == list(range(1, 301))
    assert_same_weights(tmp_path, [0, 1])
    # The optimizer of the restarted script has also seen the 20 steps before the crash.
    assert [(tmp_path / f"{slot}.steps").read_text() for slot in (0, 1)] == ["400", "400"]


@slow
@pytest.mark.parametrize(
    ("example", "package", "is_good"),
    [
        ("with_lightning.py", "lightning", lambda metrics: metrics["fit"] > 0.95),
        ("with_trainer.py", "accelerate", lambda metrics: metrics["loss"] < 0.5),
    ],
)
def test_the_examples_for_other_trainers(example, package, is_good, tmp_path):
    pytest.importorskip(package)
    result, summary = launch(
        tmp_path, "cluster.workers=3 attack.name=alie", script=EXAMPLES / example
    )
    assert result.returncode == 0, result.stderr
    assert is_good(summary["metrics"]), summary["metrics"]


def blueprint(width, momentum, normalises=False):
    entry = {"names": ["w"], "shape": [width], "dtype": "float32"}
    return {"parameters": [entry], "buffers": [], "momentum": momentum, "normalises": normalises}


def servers_optimizer(kind, local_steps=1):
    model = torch.nn.Linear(1, 1)
    told = Tensors(kind(model.parameters()), model, local_steps).blueprint
    return Momentum(config(), ScriptTask(told.model_dump()))


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.RMSprop, torch.optim.Adagrad])
@pytest.mark.parametrize("signal", [0.1, 1.0, 10.0])
def test_the_sites_mean_move_is_stretched_to_the_move_on_their_pooled_batch(kind, signal):
    torch.manual_seed(0)
    sites, pooled = torch.zeros(9, 2000), torch.zeros(2000)
    optimizer = kind([sites, pooled], lr=0.1)
    for _ in range(100):
        sites.zero_().grad = signal + torch.randn_like(sites)
        pooled.zero_().grad = sites.grad.mean(0)
        optimizer.step()
    mean = sites.mean(0).numpy()
    ours = mean * servers_optimizer(kind).stretch(sites.numpy(), mean)
    assert np.linalg.norm(ours - pooled.numpy()) < 0.15 * pooled.norm()


def test_liars_cannot_stretch_a_move_beyond_the_root_of_n_and_local_steps_are_not_stretched():
    rows, stretch = np.eye(4), servers_optimizer(torch.optim.Adam).stretch
    assert [stretch(rows, np.full(4, size)) for size in (0, 1e-9, 0.4, 1e9)] == [1, 2, 1.25, 1]
    assert servers_optimizer(torch.optim.Adam, 5).stretch(rows, rows.mean(0)) == 1


def test_no_f_slots_choose_the_model_or_a_logged_value():
    honest = {slot: blueprint(3, 0.9) for slot in range(3)}
    for lie in (blueprint(10**12, 0.0), blueprint(3, 0.999, True), "text", None, {"parameters": 1}):
        assert ShapeSurvey(2).settle(honest | {3: lie, 4: lie}) == honest[0]
    with pytest.raises(UserError, match="more than f = 2"):
        ShapeSurvey(2).settle({0: honest[0], 3: blueprint(5, 0), 4: blueprint(5, 0)})
    logged = [{"loss": 1.0}, {"loss": 2.0}, {"loss": 1e300, "forged": 1.0}]
    assert logged_metrics(logged, 1) == {"loss": 2.0}
