"""The chart, on a real API server in a namespace that enforces the restricted level."""

import csv
import json
import tomllib
from collections import Counter
from pathlib import Path

import pytest
import yaml
from engines import (
    OWN_MODEL,
    ROOT,
    assert_converged_under_attack,
    built_image,
    call,
    exit_status,
    require,
    summary,
    unique_name,
    until,
    write_private_data,
)
from kubelet import node

from byzmarina.settings import build_config, load_config, shared_settings
from byzmarina_cli.credentials import issue

pytestmark = pytest.mark.kubernetes

CHART = ROOT / "deploy/helm/byzmarina"
# On a cluster that has nodes, this keeps the Pods off them.
NOWHERE = [f"--set={role}.nodeSelector.byzmarina-test=nowhere" for role in ("server", "workers")]


class Namespace:
    def __init__(self):
        self.name = unique_name()

    def kubectl(self, *arguments, **options):
        return call("kubectl", f"--namespace={self.name}", *arguments, **options)

    def get(self, *what):
        found = json.loads(self.kubectl("get", *what, "--output=json"))
        return found.get("items", found)

    def helm(self, *arguments, **options):
        return call("helm", f"--namespace={self.name}", *arguments, **options)

    def install(self, values, *flags):
        command = ["upgrade", "--install", "demo", CHART, "--values=-", *NOWHERE, *flags]
        return self.helm(*command, input=yaml.safe_dump(values))

    def pods(self, **expected):
        """The Pods, once there are this many of each role, and none from a replaced Job."""

        def settled():
            jobs = {job["metadata"]["name"] for job in self.get("jobs")} | {None}
            pods = [pod for pod in self.get("pods") if "deletionTimestamp" not in pod["metadata"]]
            current = all(pod["metadata"]["labels"].get("job-name") in jobs for pod in pods)
            return current and Counter(map(role, pods)) == expected and pods

        return until(settled)


def role(pod):
    return pod["metadata"]["labels"]["app.kubernetes.io/component"]


def identities(objects):
    return {each["metadata"]["uid"] for each in objects}


def out_option(pods):
    (server,) = (pod for pod in pods if role(pod) == "server")
    return next(arg for arg in server["spec"]["containers"][0]["args"] if arg.startswith("--out"))


def template(values, *flags, **options):
    require("helm", "version")
    command = ["helm", "template", "demo", CHART, "--values=-", *flags]
    return call(*command, input=yaml.safe_dump(values), **options)


def rendered(values, *flags):
    return list(filter(None, yaml.safe_load_all(template(values, *flags))))


@pytest.fixture
def namespace():
    require("helm", "version")
    require("kubectl", "get", "namespaces")
    space = Namespace()
    call("kubectl", "create", "namespace", space.name)
    space.kubectl("label", "namespace", space.name, "pod-security.kubernetes.io/enforce=restricted")
    yield space
    space.kubectl("delete", "namespace", space.name, "--wait=false")


@pytest.fixture(scope="module")
def image():
    with built_image() as tag:
        yield tag


@pytest.fixture
def machine(namespace, image, tmp_path):
    with node(namespace, image, tmp_path / "node") as running:
        yield running


def run_pods(machine, values, **expected):
    machine.namespace.install(
        values | {"run": "r", "image": {"repository": machine.image, "tag": "latest"}}
    )
    containers = [machine.start(pod) for pod in machine.namespace.pods(**expected)]
    assert list(map(exit_status, containers)) == [0] * len(containers)
    return machine.claim("byzmarina-demo-results") / "r"


def test_the_namespace_does_refuse_an_unconfined_pod(namespace):
    until(lambda: namespace.get("serviceaccounts"))
    plain = ["run", "plain", "--image=byzmarina:local", "--dry-run=server"]
    assert "violates PodSecurity" in namespace.kubectl(*plain, check=False)


def test_upgrades_keep_the_credentials_and_replace_jobs_only_when_they_must(namespace):
    def secret():
        return namespace.get("secret", "byzmarina-demo")["data"]

    namespace.install({})
    first, credentials = namespace.pods(server=1, worker=4, attacker=1), secret()
    assert len(set(credentials.values())) == len(credentials) == 3 + 5

    namespace.install({}, "--reuse-values", "--set=results.reader=true")
    assert identities(first) < identities(namespace.pods(server=1, worker=4, attacker=1, reader=1))

    namespace.install({"workers": {"gpus": 1, "resources": {"limits": {"cpu": 4}}}})
    resumed = namespace.pods(server=1, worker=4, attacker=1)
    assert identities(first).isdisjoint(identities(resumed))
    assert out_option(resumed) == out_option(first)
    assert secret() == credentials
    for pod in resumed:
        wanted = {"cpu": "1"} if role(pod) == "server" else {"cpu": "4", "nvidia.com/gpu": "1"}
        assert pod["spec"]["containers"][0]["resources"]["limits"] == wanted

    namespace.install({"config": {"cluster": {"workers": 10}}})
    assert out_option(namespace.pods(server=1, worker=8, attacker=2)) != out_option(first)
    assert credentials.items() < secret().items()
    assert len(set(secret().values())) == 3 + 10

    namespace.helm("uninstall", "demo")
    assert "deletionTimestamp" not in namespace.get("pvc", "byzmarina-demo-results")["metadata"]


def test_the_demos_pods_converge_under_attack(machine):
    values = {"config": {"cluster": {"linger": 0}}}
    assert_converged_under_attack(run_pods(machine, values, server=1, worker=4, attacker=1))
    mounted = {"/credentials/token", "/credentials/ca.crt"}
    tokens = []
    for container in machine.containers:
        (details,) = json.loads(call("docker", "inspect", container))
        if details["Config"]["Cmd"][0] != "server":
            (own,) = (m["Source"] for m in details["Mounts"] if m["Destination"] == "/credentials")
            assert {f"/credentials/{path.name}" for path in Path(own).iterdir()} == mounted
            tokens.append(Path(own, "token").read_text())
    assert len(set(tokens)) == 5


def test_pods_train_the_users_model_on_private_files_with_given_credentials(machine, tmp_path):
    issue(tmp_path / "issued", 3, ["byzmarina-demo"])
    files = f"--from-file={tmp_path / 'issued/server'}"
    machine.namespace.kubectl("create", "secret", "generic", "mine", files)
    write_private_data(machine.claim("common") / "test.npz", 9)
    for slot in range(3):
        write_private_data(machine.claim("sites") / f"worker-{slot}/train.npz", slot)
    values = {
        "config": {
            "rounds": 200,
            "cluster": {"workers": 3, "linger": 0},
            "task": {"name": "own_model:make", "test_data": "/data/test.npz"},
            "method": {"name": "momentum", "step_size": 0.5},
        },
        "code": {"own_model.py": OWN_MODEL},
        "data": {"existingClaim": "common"},
        "privateData": {"existingClaim": "sites", "file": "train.npz"},
        "state": {"existingClaim": "lasting"},
        "credentials": {"existingSecret": "mine"},
    }
    assert summary(run_pods(machine, values, server=1, worker=3))["accuracy"] > 0.9


SWEEP = """
seeds = [0, 1]
rounds = 50
task = {data = "breast-cancer", normalize = true}
grid.attack.name = ["none", "alie"]
"""


def test_a_sweeps_shards_share_its_runs(machine):
    folder = run_pods(machine, {"sweep": {"file": SWEEP, "shards": 2}}, sweep=2)
    with (folder / "results.csv").open() as table:
        assert [row["status"] for row in csv.DictReader(table)] == ["completed"] * 4
    assert (folder / "report.html").exists()


@pytest.mark.parametrize(
    "config",
    [
        {"attack": {"name": "ipm"}, "cluster": {"workers": 2}},
        {"attack": {"name": "ipm"}, "cluster": {"workers": 24}},
        {"attack": {"name": "ipm"}, "cluster": {"workers": 9, "byzantine": 3}},
        {"attack": {"name": "ipm", "count": 0}},
        {"attack": {"name": "none", "count": 2}},
        {"rounds": 10**7, "method": {"step_size": 1e-9, "p": 1.0}, "compressor": {"shared": False}},
        {"aggregator": {"pre": [], "options": {"a b": ["1.5", {"c": "$(X) {{ . }}\n\"'é: #"}]}}},
    ],
)
def test_the_values_mean_what_the_same_toml_file_would(config):
    given = config | {"task": {"data": "iris"}}
    objects, expected = rendered({"config": given}), build_config(given)
    assert shared_settings(config_in(objects)) == shared_settings(expected)
    sizes = {role(job): job["spec"].get("completions") for job in objects if job["kind"] == "Job"}
    assert (sizes["worker"], sizes.get("attacker", 0)) == (expected.honest, expected.attack.count)


def config_in(objects):
    (text,) = (each["data"]["run.toml"] for each in objects if "run.toml" in each.get("data", {}))
    return build_config(tomllib.loads(text))


def test_without_a_task_it_is_the_demo_and_set_takes_decimals():
    found = config_in(rendered({}, "--set=config.method.step_size=0.5"))
    assert shared_settings(found) == shared_settings(load_config(None, ["method.step_size=0.5"]))


def test_the_service_monitor_finds_the_metrics_port():
    objects = {each["kind"]: each for each in rendered({"serviceMonitor": {"enabled": True}})}
    monitor, service = objects["ServiceMonitor"]["spec"], objects["Service"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    ports = {port["name"]: port["port"] for port in service["spec"]["ports"]}
    assert ports[monitor["endpoints"][0]["port"]] == 9464


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"worker": {"gpus": 1}}, "worker"),
        ({"config": {"round": 5}}, "round"),
        ({"config": {"cluster": {"workers": 0}}}, "workers"),
        ({"config": {"attack": {"count": 5}}}, "must be below"),
        ({"run": "../elsewhere"}, "run"),
        ({"privateData": {"file": "a.csv"}}, "needs both"),
    ],
)
def test_bad_values_are_refused(values, message):
    assert message in template(values, check=False)
