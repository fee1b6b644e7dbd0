"""Runs a namespace's Pods as Docker containers, in place of the node that the tests lack.

It follows each Pod's arguments, environment, user and volumes, and the Service's selector.
It knows nothing of probes, scheduling, restarts or network policies.
"""

import base64
import math
import os
import re
import shutil
from contextlib import contextmanager

from engines import call, me, unique_name


class Node:
    def __init__(self, namespace, image, folder):
        self.namespace, self.image, self.folder = namespace, image, folder
        self.network, self.containers = unique_name(), []

    def claim(self, name):
        return _writable(self.folder / "claims" / name)

    def start(self, pod):
        spec, name = pod["spec"], pod["metadata"]["name"]
        (container,) = spec["containers"]
        assert container["image"] == f"{self.image}:latest"
        variables = {}
        for entry in container["env"]:
            variables[entry["name"]] = _expand(_value(entry, pod), variables)
        user, confinement = spec["securityContext"], container["securityContext"]
        options = [
            f"--user={user['runAsUser']}:{user['runAsGroup']}",
            f"--group-add={os.getgid()}",  # The volumes' group, as fsGroup would be.
            f"--read-only={confinement['readOnlyRootFilesystem']}",
            *(f"--cap-drop={each}" for each in confinement["capabilities"]["drop"]),
            *(f"--env={key}={value}" for key, value in variables.items()),
        ]
        volumes = {volume["name"]: self._volume(name, volume) for volume in spec["volumes"]}
        for mount in container["volumeMounts"]:
            source = volumes[mount["name"]] / _expand(mount.get("subPathExpr", ""), variables)
            mode = "ro" if mount.get("readOnly") else "rw"
            source = source if mode == "ro" else _writable(source)
            assert source.exists()
            options.append(f"--volume={source}:{mount['mountPath']}:{mode}")
        for service in self.namespace.get("services"):
            if service["spec"]["selector"].items() <= pod["metadata"]["labels"].items():
                options.append(f"--network-alias={service['metadata']['name']}")
        arguments = [_expand(argument, variables) for argument in container["args"]]
        run = ["docker", "run", "--detach", "--init", f"--network={self.network}", *options]
        self.containers.append(call(*run, self.image, *arguments).strip())
        return self.containers[-1]

    def _volume(self, pod, volume):
        folder = self.folder / pod / volume["name"]
        if claim := volume.get("persistentVolumeClaim"):
            return self.claim(claim["claimName"])
        if "emptyDir" in volume:
            return _writable(folder)
        if source := volume.get("secret"):
            stored = self.namespace.get("secret", source["secretName"])["data"]
            data = {key: base64.b64decode(value).decode() for key, value in stored.items()}
        else:
            source = volume["configMap"]
            data = self.namespace.get("configmap", source["name"]).get("data", {})
        # As on a node, the files lie in a hidden folder, with links to them at the top.
        (folder / "..data").mkdir(parents=True)
        for item in source.get("items", [{"key": key, "path": key} for key in data]):
            path = folder / "..data" / item["path"]
            path.parent.mkdir(exist_ok=True)
            path.write_text(data[item["key"]])
            path.chmod(source["defaultMode"])
        for path in (folder / "..data").iterdir():
            (folder / path.name).symlink_to(path.relative_to(folder))
        return folder


@contextmanager
def node(namespace, image, folder):
    running = Node(namespace, image, folder)
    call("docker", "network", "create", "--internal", running.network)
    try:
        yield running
    finally:
        for container in running.containers:
            # pytest shows this after a failure.
            print(call("sh", "-c", 'docker logs --tail=20 "$0" 2>&1', container))
            call("docker", "rm", "--force", container)
        call("docker", "network", "rm", running.network)
        as_root = ["--rm", "--user=0", f"--volume={folder}:/node", "--entrypoint=chown"]
        call("docker", "run", *as_root, image, "-hR", me(), "/node")
        shutil.rmtree(folder)


def _writable(folder):
    if not folder.exists():
        folder.mkdir(parents=True)
        folder.chmod(0o2777)
    return folder


def _expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], text)


def _value(entry, pod):
    if "value" in entry:
        return entry["value"]
    if field := entry["valueFrom"].get("fieldRef"):
        table, key = re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", field["fieldPath"]).groups()
        return pod["metadata"][table][key]
    assert entry["valueFrom"]["resourceFieldRef"] == {"resource": "limits.cpu", "divisor": "1"}
    limit = pod["spec"]["containers"][0]["resources"]["limits"]["cpu"]
    return str(math.ceil(float(limit.replace("m", "e-3"))))
