"""`byzmarina run`, as a user runs it."""

import json
import os
import random
import signal
import socket
import subprocess
import time
import tomllib
from contextlib import contextmanager, suppress

import psutil
import pytest
import tomli_w

from benchmarks.cluster import COMMAND, read_rounds, wait_until
from runs import assert_one_message, command, model_bytes, table, train

KILLS = int(os.environ.get("KILLS", "2"))


def group_members(leader):
    def is_member(process):
        with suppress(OSError, psutil.Error):
            return os.getpgid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in psutil.process_iter() if is_member(process)]


def child(launcher, *words):
    def has_words(process):
        # psutil splits a title into words only if it is longer than the command that it replaced.
        with suppress(psutil.Error):
            return set(words) <= set(" ".join(process.cmdline()).split())

    def find():
        return list(filter(has_words, group_members(launcher.pid)))

    wait_until(find)
    return find()[0]


@contextmanager
def launched(folder, *overrides, options=()):
    """Runs the command in a process group of its own, and checks that it leaves nobody behind."""
    (folder / "run.toml").write_text(
        tomli_w.dumps(table("cluster.slots_per_process=3", *overrides))
    )
    words = [*COMMAND, "run", str(folder / "run.toml"), f"--out={folder / 'run'}", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(words, start_new_session=True, text=True, **pipes) as launcher:
        try:
            yield launcher
            launcher.wait(100)
            wait_until(lambda: not group_members(launcher.pid), 20)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(launcher.pid, signal.SIGKILL)


def wait_for_lines(folder, count):
    log = folder / "run" / "rounds.jsonl"
    wait_until(lambda: log.exists() and log.read_bytes().count(b"\n") >= count)


def test_the_demo_trains_under_attack_and_writes_its_folder(tmp_path):
    result = command("run", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "completed" in result.stdout and "bytes up" in result.stdout
    (folder,) = (tmp_path / "runs").iterdir()
    names = {"config.toml", "rounds.jsonl", "model.safetensors", "report.html", "summary.json"}
    assert names < {path.name for path in folder.iterdir()}
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["gap"] < 1e-9
    assert summary["attacked_rounds"] == summary["rounds"] == len(read_rounds(folder))
    assert tomllib.loads((folder / "config.toml").read_text())["rounds"] == summary["rounds"]

    again = command(
        "run", folder / "config.toml", "--engine=inprocess", "--out=again", cwd=tmp_path
    )
    assert again.returncode == 0, again.stderr
    assert model_bytes(tmp_path / "again") == model_bytes(folder)


@pytest.mark.parametrize(
    "variant",
    [
        "task.dtype=float32 compressor.shared=false attack.name=ipm cluster.tls=true",
        "method.name=br-diana attack.name=alie attack.z=optimal aggregator.name=centered-clipping",
        "method.name=byz-ef21 compressor.downlink=true compressor.bits=4 attack.name=wrong-length",
        "task.name=networks:awkward task.normalize=false attack.name=label-flip",
        pytest.param(
            "task.name=cnn task.data=digits task.normalize=false attack.name=alie threads=2",
            marks=pytest.mark.slow,
        ),
        pytest.param("task.name=networks:with_loader task.normalize=false", marks=pytest.mark.slow),
        pytest.param("method.name=byrd-saga attack.name=mimic", marks=pytest.mark.slow),
        pytest.param(
            "method.name=byz-vr-marina-2 aggregator.name=krum attack.name=gaussian",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_both_engines_give_the_same_model_and_payload(variant, tmp_path):
    remote, local = (
        train(tmp_path / engine, variant, "cluster.slots_per_process=4", engine=engine)
        for engine in ("grpc", "inprocess")
    )
    assert remote["status"] == "completed"
    assert model_bytes(tmp_path / "grpc") == model_bytes(tmp_path / "inprocess")
    assert remote["rejected"] == local["rejected"]
    for way in ("up", "down"):
        assert remote["bytes"][way]["payload"] == local["bytes"][way]["payload"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("task.data=missing", ["missing"]),
        ("task.data=broken", ["broken", "line 2"]),
        ("task.l3=1", ["task.l2"]),
        ("cluster.byzantine=3", ["n = 5", "f = 3"]),
        ("cluster.port={port}", ["in use", "cluster.port"]),
        ("cluster.metrics_port={port}", ["in use", "cluster.metrics_port"]),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_run(setting, words, tmp_path):
    (tmp_path / "broken").write_text("+1 1:1\n-1 2:oops\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        setting = setting.format(port=taken.getsockname()[1])
        options = ["--set", setting, "--set", "cluster.slots_per_process=5", "--out=run"]
        assert_one_message(command("run", *options, cwd=tmp_path), *words)
    assert not (tmp_path / "run").exists()


def test_a_diverging_run_fails_and_says_what_to_lower(tmp_path):
    with launched(tmp_path, "method.step_size=1e6") as launcher:
        output, _ = launcher.communicate()
    assert launcher.returncode == 3
    assert "diverged" in output and "lower method.step_size" in output
    assert "Warning" not in output


def test_a_child_that_dies_at_start_up_ends_the_run(tmp_path):
    with launched(tmp_path) as launcher:
        child(launcher, "worker", "--slot=3").kill()
        output, _ = launcher.communicate()
    assert launcher.returncode == 6
    assert "slot 3 was killed by SIGKILL during start-up" in output


def test_ctrl_c_at_start_up_leaves_nothing(tmp_path):
    with launched(tmp_path) as launcher:
        child(launcher, "worker")
        os.killpg(launcher.pid, signal.SIGINT)
        output, _ = launcher.communicate()
    assert launcher.returncode != 0
    assert "Traceback" not in output


def test_children_do_not_outlive_a_killed_launcher(tmp_path):
    with launched(tmp_path, "rounds=1000000") as launcher:
        wait_for_lines(tmp_path, 1)
        assert len(group_members(launcher.pid)) == 5
        launcher.kill()


def test_too_many_dead_workers_stall_the_run_at_once(tmp_path):
    with launched(tmp_path, "rounds=1000000") as launcher:
        wait_for_lines(tmp_path, 200)
        child(launcher, "worker", "--slot=3").kill()
        output, _ = launcher.communicate(timeout=60)
    assert launcher.returncode == 4
    assert "slots [3, 4]" in output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_everyone_at_the_round_reached(number, tmp_path):
    settings = "rounds=1500 method.name=momentum attack.name=alie"
    with launched(tmp_path, settings) as launcher:
        wait_for_lines(tmp_path, 30)
        os.killpg(launcher.pid, number)
        output, _ = launcher.communicate()
    assert launcher.returncode == 5, output
    reached = json.loads((tmp_path / "run" / "summary.json").read_text())["rounds"]
    assert 30 <= reached < 1500
    resumed = command("run", "--resume", f"--out={tmp_path / 'run'}", "--engine=inprocess")
    assert resumed.returncode == 0, resumed.stderr
    assert read_rounds(tmp_path / "run")[reached]["events"] == [f"resumed from round {reached}"]
    train(tmp_path / "undisturbed", settings)
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "undisturbed")


@pytest.mark.parametrize("method", ["byz-vr-marina", "masked-momentum"])
@pytest.mark.slow
def test_kill_9_at_random_moments_changes_no_bit(method, tmp_path):
    """KILLS=50 in the environment makes this the full test."""
    rounds, rng = 150 * (KILLS + 2), random.Random(method)
    settings = f"rounds={rounds} method.name={method} attack.name=alie checkpoint.every_rounds=7"
    for kill in range(KILLS):
        done = len(read_rounds(tmp_path / "run"))
        with launched(tmp_path, settings, options=["--resume"]) as launcher:
            server = child(launcher, "server")
            if kill % 10 == 9:
                time.sleep(rng.uniform(0, 2))  # Somewhere in start-up.
            else:
                wait_for_lines(tmp_path, done + rng.randrange(1, 60))
            if kill % 2:
                os.killpg(launcher.pid, signal.SIGKILL)
            else:
                server.kill()
        assert not (tmp_path / "run" / "summary.json").exists()
    with launched(tmp_path, settings, options=["--resume"]) as launcher:
        output, _ = launcher.communicate()
    assert launcher.returncode == 0, output
    assert [line["round"] for line in read_rounds(tmp_path / "run")] == list(range(1, rounds + 1))
    train(tmp_path / "undisturbed", settings, "checkpoint.enabled=false")
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "undisturbed")


def test_the_death_of_the_childrens_parent_ends_the_run_with_a_message(tmp_path):
    with launched(tmp_path, "rounds=1000000") as launcher:
        wait_for_lines(tmp_path, 1)
        child(launcher, "server").parent().kill()
        output, _ = launcher.communicate(timeout=60)
    assert launcher.returncode == 6
    assert "parent of the server and the workers has died" in output
    assert "Traceback" not in output


def test_children_draw_random_numbers_of_their_own(tmp_path):
    (tmp_path / "drawing.py").write_text(
        "import pathlib, random, numpy\n"
        "from byzmarina.methods.sgd import Sgd\n"
        "for draw in random.random(), numpy.random.rand():\n"
        "    pathlib.Path(__file__).with_name(f'{draw}.drawn').touch()\n"
    )
    train(tmp_path / "run", f"code={tmp_path} method.name=drawing:Sgd rounds=1", engine="grpc")
    assert len(list(tmp_path.glob("*.drawn"))) >= 2 * 6


def test_what_the_users_code_leaves_for_the_exit_is_done_in_every_child(tmp_path):
    (tmp_path / "untidy.py").write_text(
        "import atexit, os, pathlib, tempfile\n"
        "from byzmarina.methods.sgd import Sgd\n"
        "own = pathlib.Path(__file__).with_name(str(os.getpid()))\n"
        "scratch = tempfile.TemporaryDirectory('.scratch', dir=own.parent)\n"
        "log = own.with_suffix('.log').open('w')\n"
        "log.write('begun')\n"
        "atexit.register(log.write, ' and ended')\n"
    )
    result = command(
        "run",
        f"--out={tmp_path}/run",
        *(f"--set={each}" for each in (f"code={tmp_path}", "method.name=untidy:Sgd", "rounds=1")),
    )
    assert result.returncode == 0
    logs = [log.read_text() for log in tmp_path.glob("*.log")]
    assert len(logs) >= 6 and set(logs) == {"begun and ended"}
    assert not list(tmp_path.glob("*.scratch"))
