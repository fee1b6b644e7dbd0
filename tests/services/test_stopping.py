"""Signals, closed pipes and stuck code, on real processes."""

import os
import random
import signal
import subprocess
import time

import pytest

from benchmarks.cluster import COMMAND, Cluster, read_rounds, wait_until
from runs import assert_one_message, command, model_bytes, table, train

STOPS = int(os.environ.get("STOPS", "3"))
PARTIES = ("server", "worker", "everyone")


def paced(tmp_path, rounds):
    return (
        f"task.name=sites:paced task.options.pace={tmp_path / 'pace'} task.normalize=false "
        f"method.name=momentum cluster.workers=3 cluster.byzantine=1 rounds={rounds} "
        "checkpoint.every_rounds=25 cluster.patience=60"
    )


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_signals_at_random_moments_change_no_bit(tmp_path):
    """STOPS=30 in the environment makes this the full test."""
    rng, settings, pace = random.Random(0), paced(tmp_path, 60 * STOPS + 200), tmp_path / "pace"
    with Cluster(tmp_path, table(settings)) as cluster:
        starts = [
            cluster.start_server,
            lambda: cluster.start_client(0, slots=2),
            lambda: cluster.start_client(2),
        ]
        pace.write_text("0.01")
        running = [start() for start in starts]
        for stop in range(STOPS):
            # The log is cut back on a resume, so growth is what shows that training goes on.
            for _ in range(rng.randrange(2, 12)):
                seen = cluster.round()
                wait_until(lambda seen=seen: cluster.round() != seen)
            seconds = 10 ** rng.uniform(-3, 1)
            pace.write_text(str(seconds))
            time.sleep(rng.uniform(0, min(2 * seconds, 1)))
            chosen = {"server": [0], "worker": [2], "everyone": [0, 1, 2]}[PARTIES[stop % 3]]
            for party in chosen:
                running[party].send_signal(rng.choice([signal.SIGTERM, signal.SIGINT]))
            pace.write_text("0.01")
            assert [running[party].wait(120) for party in chosen] == [5] * len(chosen)
            for party in chosen:
                running[party] = starts[party]()
            wait_until(lambda: cluster.metrics().get(("byzmarina_live_workers",)) == 3)
        pace.unlink()
        assert [each.wait(300) for each in running] == [0, 0, 0]
    assert not any(line["absent"] for line in read_rounds(cluster.out))
    train(tmp_path / "undisturbed", settings)
    assert model_bytes(cluster.out) == model_bytes(tmp_path / "undisturbed")


@pytest.mark.slow
def test_a_worker_that_is_stopped_in_its_own_code_saves_leaves_and_returns(tmp_path):
    settings = "method.name=scripted:FaultyMomentum cluster.workers=3 cluster.patience=60"
    with Cluster(tmp_path, table(settings)) as cluster:
        cluster.start_server()
        cluster.start_client(0, slots=2)
        stuck = cluster.start_client(2, FAULT="sleep 20 20 1000")
        cluster.wait_for_round(19)
        stuck.terminate()
        assert stuck.wait(30) == 5
        cluster.start_client(2)
        assert cluster.summary()["degraded_rounds"] == 0
    assert "computing on cpu" in cluster.log("slot-2") and "slot 2 joined" in cluster.log("slot-2")
    train(tmp_path / "undisturbed", settings)
    assert model_bytes(cluster.out) == model_bytes(tmp_path / "undisturbed")


@pytest.mark.parametrize("streams", ["2>&1 | true", ">&- 2>&- <&-"])
def test_a_run_outlives_the_reader_of_its_output(streams, tmp_path):
    options = (
        "--out run --set cluster.slots_per_process=5 --set rounds=50 --set output.report=false"
    )
    script = f'set -o pipefail; "$@" run {options} {streams}'
    assert subprocess.run(["bash", "-c", script, "-", *COMMAND], cwd=tmp_path).returncode == 0
    assert len(read_rounds(tmp_path / "run")) == 50


def test_a_folder_that_cannot_be_written_is_named():
    assert_one_message(command("run", "--out=/sys/run"), "cannot write to /sys/run")


def test_a_worker_without_a_server_gives_up_with_a_status_of_its_own(tmp_path):
    with Cluster(tmp_path, table("cluster.server_timeout=0.2")) as cluster:
        assert cluster.start_client(0).wait(60) == 7
    assert "no server at" in cluster.log("slot-0")


@pytest.mark.slow
def test_joins_are_answered_during_a_long_evaluation_and_nobody_pays_for_it(tmp_path):
    from raw import Raw

    settings = table(
        "task.name=scripted:SlowEvaluation cluster.workers=2 cluster.byzantine=0",
        f"output.evaluate_every=5 rounds=10 task.options.gate={tmp_path / 'gate'}",
    )
    with Cluster(tmp_path, settings) as cluster:
        cluster.start_server()
        cluster.start_client(0, slots=2)
        wait_until((tmp_path / "gate").exists)
        with Raw(cluster, 1) as other, pytest.raises(Exception, match="for slot 1, not slot 0"):
            other.join(slot=0)
        (tmp_path / "gate").unlink()
        assert cluster.summary()["attendance"] == [10, 10]
