"""`byzmarina server`, `worker` and `attacker`, as containers run them."""

import math
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from benchmarks.cluster import Cluster, read_rounds
from benchmarks.relay import Relay
from byzmarina_cli import api
from runs import model_bytes, table, train

WAYS, LEVELS = ("up", "down"), ("payload", "message", "socket")


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """A finished TLS run whose honest slots went through a counting relay."""
    settings = table("rounds=400 attack.name=alie cluster.linger=60 method.p=0.05")
    with Cluster(tmp_path_factory.mktemp("measured"), settings, tls=True) as cluster:
        cluster.start_server()
        cluster.wait_for_round(0)
        relay = Relay(cluster.port)
        clients = [cluster.start_client(0, slots=3, port=relay.port), cluster.start_client(4)]
        command_lines = str([psutil.Process(each.pid).cmdline() for each in clients])
        with ThreadPoolExecutor() as pool:
            own = {"credentials": cluster.credentials / "slot-3", "state": None}
            joined = pool.submit(
                api.join, cluster.config, server=f"localhost:{relay.port}", slot=3, **own
            )
            summary = cluster.summary()
        assert [joined.result(), *(each.wait(30) for each in clients)] == ["completed", 0, 0]
        relay.close()
        yield cluster, summary, relay, command_lines


@pytest.mark.xdist_group("measured")
class TestMeasurement:
    def test_socket_bytes_agree_with_a_counting_relay(self, measured):
        _, summary, relay, _ = measured
        for way in WAYS:
            counted = sum(summary["slot_bytes"][way]["socket"][:4])
            assert counted == pytest.approx(relay.bytes[way], rel=0.02)

    def test_the_summary_agrees_with_the_metrics(self, measured):
        cluster, summary, *_ = measured
        metrics, last = cluster.metrics(), read_rounds(cluster.out)[-1]
        for way in WAYS:
            totals = [summary["bytes"][way][level] for level in LEVELS]
            assert 0 < totals[0] < totals[1] < totals[2]
            assert totals == [
                sum(metrics["byzmarina_bytes_total", way, level, str(slot)] for slot in range(5))
                for level in LEVELS
            ]
        assert (
            metrics["byzmarina_feed_bytes_total", "socket"]
            == summary["bytes"]["feed"]["socket"]
            > 0
        )
        for name in ("objective", "gradient_norm", "accuracy", "aggregate_norm"):
            assert metrics[f"byzmarina_{name}",] == last[name]
        assert metrics["byzmarina_update_norm", "4"] == last["update_norms"][4]
        assert metrics["byzmarina_round_seconds_count",] == 400
        assert all(seconds > 0 for seconds in last["time"].values())

    def test_a_tails_round_carries_exactly_k_values_each_way(self, measured):
        lines, kept = read_rounds(measured[0].out), math.ceil(0.1 * 30)

        def moved(number, way, level):
            before, after = (lines[i]["slot_bytes"][way][level] for i in (number - 1, number))
            return {new - old for old, new in zip(before, after, strict=True)}

        tails = [i for i in range(1, 399) if not lines[i]["full"]]
        assert 350 < len(tails) < 398
        # A round's step goes down with the next round's call.
        assert all(
            moved(i, "up", "payload") == moved(i + 1, "down", "payload") == {8 * kept}
            for i in tails
        )
        framing = sorted(max(moved(i, "up", "message")) - 8 * kept for i in tails)
        assert framing[-5] <= 24

    def test_no_credential_reaches_a_log_a_command_line_or_the_folder(self, measured):
        cluster, *_, command_lines = measured
        files = [*cluster.folder.glob("*.log"), *cluster.out.rglob("*.*")]
        seen = command_lines.encode() + b"".join(path.read_bytes() for path in files)
        secrets = [path.read_bytes() for path in cluster.credentials.glob("slot-*/token")]
        secrets += (cluster.credentials / "server" / "tls.key").read_bytes().splitlines()[1:2]
        assert len(secrets) == 6
        assert not any(secret in seen for secret in secrets)


@pytest.mark.slow
def test_workers_outlive_a_killed_server_and_roll_back_with_it(tmp_path):
    settings = "rounds=1200 method.name=byz-dasha-page attack.name=alie checkpoint.every_rounds=50"
    with Cluster(tmp_path, table(settings)) as cluster:
        cluster.start_server()
        clients = [cluster.start_client(0, slots=4), cluster.start_client(4)]
        cluster.wait_for_round(120)
        cluster.server.kill()
        cluster.server.wait()
        assert cluster.start_server().wait(100) == 0
        assert [each.wait(30) for each in clients] == [0, 0]
        finished = (cluster.out / "summary.json").read_bytes()

        # Restarted once more, everybody learns that there is nothing left to do.
        again = [cluster.start_server(), cluster.start_client(0, slots=4), cluster.start_client(4)]
        assert [each.wait(60) for each in again] == [0, 0, 0]
        assert (cluster.out / "summary.json").read_bytes() == finished
    lines = read_rounds(cluster.out)
    assert [line["round"] for line in lines] == list(range(1, 1201))
    assert any("resumed" in event for line in lines for event in line.get("events", []))
    train(tmp_path / "undisturbed", settings)
    assert model_bytes(cluster.out) == model_bytes(tmp_path / "undisturbed")


@pytest.mark.slow
def test_a_model_past_grpcs_message_limit_trains_on_private_files(tmp_path):
    for slot in range(5):
        (tmp_path / f"{slot}.svm").write_text(f"1 {slot + 1}:1 9:2\n2 700000:1\n")
    private = {"worker_data": str(tmp_path / "{slot}.svm"), "features": 700_000, "labels": [1, 2]}
    with Cluster(tmp_path, table("rounds=5 method.name=byz-page") | {"task": private}) as cluster:
        cluster.start_client(0, slots=5)
        # The server's own config names files that do not exist.
        elsewhere = tmp_path / "server.toml"
        elsewhere.write_text(cluster.config_file.read_text().replace("{slot}.svm", "gone-{slot}"))
        cluster.config_file = elsewhere
        cluster.start_server()
        summary = cluster.summary()
    assert summary["estimated"] and summary["objective"] < summary["initial_objective"]
    assert summary["slot_bytes"]["up"]["payload"][0] > 5 * 8 * 700_000


def test_sites_agree_on_a_private_tables_encoding_over_the_wire(tmp_path):
    for slot in range(5):
        rows = [f"{i % 7},{'ab'[i % 2]},{'yes' if i % 2 else 'no'}" for i in range(slot, 40)]
        (tmp_path / f"{slot}.csv").write_text("\n".join(["size,kind,label", *rows]))
    settings = table("cluster.slots_per_process=5") | {
        "task": {"worker_data": f"{tmp_path}/{{slot}}.csv"}
    }
    for engine in ("grpc", "inprocess"):
        assert api.run(settings, tmp_path / engine, engine=engine)["accuracy"] == 1
    assert model_bytes(tmp_path / "grpc") == model_bytes(tmp_path / "inprocess")
