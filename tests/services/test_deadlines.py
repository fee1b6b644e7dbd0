"""Slots that die, freeze, lag or drift, as real processes."""

import time

import pytest

from benchmarks.cluster import Cluster, read_rounds, wait_until
from benchmarks.relay import Relay
from byzmarina.config import ClusterConfig
from byzmarina.transport.channel import KEEPALIVE_MS
from byzmarina_server.patience import Patience
from runs import command, model_bytes, table, train

FAULTY = "method.name=scripted:FaultyMarina compressor.name=rand-k"
SLOW_DOWN = "sleep 1 1000000 0.001"


def events(cluster):
    return [event for line in read_rounds(cluster.out) for event in line.get("events", [])]


def start(cluster, fault, others=""):
    """Returns the process of slot 4, which has the fault."""
    cluster.start_server()
    cluster.start_client(0, slots=4, FAULT=others or "none 0 0")
    return cluster.start_client(4, FAULT=fault)


@pytest.mark.parametrize("fault", ["die 20 20", "freeze 20 20"])
@pytest.mark.slow
def test_a_dead_or_frozen_slot_is_waited_for_once(fault, tmp_path):
    with Cluster(tmp_path, table(FAULTY, "rounds=auto cluster.round_timeout=1")) as cluster:
        start(cluster, fault)
        summary = cluster.summary()
    assert summary["gap"] < 1e-9
    assert summary["degraded_rounds"] == summary["rounds"] - 19
    assert events(cluster) == ["slot 4 missed its deadline"]


def test_a_slow_first_round_is_within_the_default_deadline(tmp_path):
    with Cluster(tmp_path, table(FAULTY)) as cluster:
        start(cluster, "sleep 1 1 3")
        assert cluster.summary()["degraded_rounds"] == 0
    train(tmp_path / "undisturbed", FAULTY)
    assert model_bytes(cluster.out) == model_bytes(tmp_path / "undisturbed")


@pytest.mark.slow
def test_a_slot_that_is_always_just_in_time_runs_out_of_patience(tmp_path):
    settings = table(FAULTY, "rounds=300 cluster.round_timeout=1 cluster.patience=2")
    with Cluster(tmp_path, settings) as cluster:
        start(cluster, "sleep 1 1000 0.8")
        assert cluster.summary()["degraded_rounds"] > 280


def test_no_pattern_of_delays_beats_the_stated_bound():
    cluster = ClusterConfig()
    for rests in (0, 1, 50):
        patience, delay, latency = Patience(cluster), 0.0, 0.002
        for number in range(5000):
            allowed = patience.allowance(0, latency, connected=True, subscriber=False)
            waited = 0.0 if number % (rests + 1) else allowed
            patience.charge(0, latency, waited)
            patience.pass_round(latency)
            delay += waited
        assert cluster.patience < delay <= cluster.patience + cluster.grace * latency * 5000 + 1e-6


@pytest.mark.parametrize("fault", ["sleep 20 20 0.6", "drift 20 20"])
@pytest.mark.slow
def test_a_lagging_or_drifted_worker_comes_back_with_its_mirror_in_step(fault, tmp_path):
    # DASHA never sends a whole vector again, so under the mean a disagreement would stay.
    method = "method.name=scripted:FaultyDasha compressor.name=rand-k compressor.ratio=0.5"
    rest = "aggregator.name=mean task.l2=0.1 rounds=400 cluster.round_timeout=0.2"
    with Cluster(tmp_path, table(method, rest)) as cluster:
        start(cluster, fault, others="sleep 20 200 0.002")
        summary = cluster.summary()
    assert summary["gap"] < 1e-12
    assert any(line["present"] == 5 for line in read_rounds(cluster.out)[-100:])
    if "sleep" in fault:
        assert summary["rejected"]["stale"] >= 1
    else:
        assert any("slot 4 was sent a snapshot" in event for event in events(cluster))


def test_a_restarted_worker_catches_up_and_is_waited_for_again(tmp_path):
    settings = table(FAULTY, "rounds=1000000 cluster.round_timeout=1")
    with Cluster(tmp_path, settings) as cluster:
        start(cluster, "die 20 20", others=SLOW_DOWN)
        cluster.wait_for_round(50)
        cluster.start_client(4)
        wait_until(lambda: all(line["present"] == 5 for line in read_rounds(cluster.out)[-20:]))
    assert sum("slot 4 was sent a snapshot" in event for event in events(cluster)) == 1


def test_joining_again_and_again_buys_a_silent_slot_little_time():
    cluster, latency = ClusterConfig(), 0.002
    patience, delay = Patience(cluster), 0.0
    for _ in range(200_000):
        patience.let_catch_up(0)
        if 0 not in patience.given_up:
            waited = patience.allowance(0, latency, connected=True, subscriber=False)
            patience.give_up_on(0)
            patience.charge(0, latency, waited)
            delay += waited
        patience.pass_round(latency)
    assert 2 * cluster.patience < delay < cluster.patience + 0.101 * latency * 200_000


def test_delaying_honest_workers_never_hands_attackers_a_majority(tmp_path):
    settings = "cluster.workers=5 cluster.byzantine=2 attack.name=huge cluster.round_timeout=0.1"
    with Cluster(tmp_path, table(FAULTY, settings)) as cluster:
        cluster.start_server()
        cluster.start_client(0, slots=2)
        cluster.start_client(2, FAULT="sleep 10 12 0.5")
        cluster.start_client(3, slots=2)
        summary = cluster.summary()
    assert summary["status"] == "completed"
    assert {line["present"] for line in read_rounds(cluster.out)} == {5}


def test_a_dead_worker_does_not_deadlock_the_attacker(tmp_path):
    with Cluster(tmp_path, table(FAULTY, "attack.name=alie cluster.round_timeout=2")) as cluster:
        cluster.start_server()
        cluster.start_client(0, slots=3)
        cluster.start_client(3, FAULT="die 10 10")
        cluster.start_client(4)
        summary = cluster.summary()
    assert (summary["attacked_rounds"], summary["degraded_rounds"]) == (60, 51)


def test_below_quorum_the_server_saves_names_the_missing_and_exits(tmp_path):
    settings = table(FAULTY, "cluster.stall_timeout=1")
    with Cluster(tmp_path, settings) as cluster:
        server = cluster.start_server()
        survivors = cluster.start_client(0, slots=3)
        cluster.start_client(3, slots=2, FAULT="die 30 30")
        assert (server.wait(60), survivors.wait(60)) == (4, 4)
        summary = cluster.summary()
    assert (summary["status"], summary["rounds"]) == ("stalled", 29)
    assert "slots [3, 4]" in summary["message"]
    train(cluster.out, FAULTY, resume=True)
    train(tmp_path / "undisturbed", FAULTY)
    assert model_bytes(cluster.out) == model_bytes(tmp_path / "undisturbed")
    assert "resumed from round 29" in events(cluster)


@pytest.mark.parametrize("method", ["momentum", "byz-dasha-page"])
@pytest.mark.slow
def test_an_upload_cut_halfway_is_retried_and_counts_once(method, tmp_path):
    (tmp_path / "data").write_text("+1 1:1\n-1 400000:1\n+1 7:1 9:2\n")
    settings = f"task.data={tmp_path / 'data'} rounds=4 method.name={method} method.batch_size=1"
    with Cluster(tmp_path, table(settings)) as cluster:
        relay = Relay(cluster.port)
        relay.cut_upload_at = 2_000_000 if method == "byz-dasha-page" else 5_500_000
        cluster.start_server()
        cluster.start_client(0, slots=4)
        cluster.wait_for_round(0)
        cluster.start_client(4, port=relay.port)
        summary = cluster.summary()
        relay.close()
    assert relay.cut_upload_at is None
    assert (summary["degraded_rounds"], summary["rejected"]) == (0, {"cut-off": 1})
    train(tmp_path / "undisturbed", settings)
    assert model_bytes(cluster.out) == model_bytes(tmp_path / "undisturbed")


@pytest.mark.slow
def test_silence_for_several_keepalive_periods_drops_nobody(tmp_path):

    silence = 4.5 * KEEPALIVE_MS / 1000
    with Cluster(tmp_path, table(FAULTY, "cluster.patience=60")) as cluster:
        start(cluster, f"sleep 5 5 {silence}")
        cluster.wait_for_round(4)
        time.sleep(silence / 2)
        assert command("health", f"--address=127.0.0.1:{cluster.health_port}").returncode == 0
        assert cluster.summary()["degraded_rounds"] == 0
    assert events(cluster) == []
