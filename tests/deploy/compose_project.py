"""Drives one docker compose project, and its Prometheus."""

import json
import os
from contextlib import contextmanager
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from engines import call, exit_status, forget_image, require, unique_name

TRAINERS = ("server", "worker-0", "worker-1", "worker-2", "worker-3", "attacker-4")


class Project:
    def __init__(self, folder):
        self.folder, self.name = folder, unique_name()
        self.run = folder / "runs/compose/run-0001"
        self._environment = os.environ | {
            "COMPOSE_PROJECT_NAME": self.name,
            "BYZMARINA_IMAGE": self.name,
            "PROMETHEUS_PORT": "0",
        }

    def compose(self, *arguments, **options):
        command = ["docker", "compose", *arguments]
        return call(*command, cwd=self.folder, env=self._environment, **options)

    def container(self, service):
        return self.compose("ps", "--all", "--quiet", service).strip()

    def inspect(self, service):
        return json.loads(call("docker", "inspect", self.container(service)))[0]

    def shell(self, service, script):
        """Runs `script` with the service's user and mounts."""
        return self.compose("run", "--rm", "--no-deps", "--entrypoint=sh", service, "-c", script)

    def finish(self, services=TRAINERS):
        statuses = {service: exit_status(self.container(service)) for service in services}
        assert statuses == dict.fromkeys(services, 0)

    def prometheus(self, endpoint, **parameters):
        address = self.compose("port", "prometheus", "9090").strip()
        url = f"http://{address}/api/v1/{endpoint}?{urlencode(parameters)}"
        with build_opener(ProxyHandler({})).open(url, timeout=60) as answer:
            return json.load(answer)["data"]

    def firing(self):
        alerts = self.prometheus("alerts")["alerts"]
        return {alert["labels"]["alertname"] for alert in alerts if alert["state"] == "firing"}


@contextmanager
def started(folder):
    require("docker", "compose", "ls")
    project = Project(folder)
    try:
        project.compose("up", "--detach")
        yield project
    finally:
        print(project.compose("logs", "--tail=40"))  # pytest shows this after a failure.
        project.compose("down", "--volumes", "--timeout=0")
        forget_image(project.name)
