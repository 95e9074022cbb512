"""The cluster that watch looks after, and what Kubernetes and the cloud say of it."""

import base64
import json
from datetime import datetime

import yaml

from chaos.desired import CLUSTER, LONG_TIMEOUTS, TALOS, DesiredCluster
from chaos.desired import WORKERS as POOL
from support.command import Folder
from support.etcd import quota_patch
from support.hand_built import eventually
from support.programs import PythonProgram
from support.stack import declaration
from support.workloads import guarded_deployment

CONTROL_PLANES, WORKERS = (tuple(pool.nodes) for pool in DesiredCluster(metal=False).pools)
NODES = (*CONTROL_PLANES, *WORKERS)
NEW_TALOS, OLD_TALOS = TALOS
AFTER = 20
"""The seconds of `repair.after`."""
CANARY = base64.b64encode(b"it was here before the faults").decode()


def spec(backups):
    declared = declaration(len(CONTROL_PLANES), len(WORKERS)) | {"name": CLUSTER, "repair": {"after": f"{AFTER}s"}}
    # A rebooted node gets `reach` to come back.
    declared |= {"timeouts": LONG_TIMEOUTS | {"reach": "60s"}, "backup": {"to": str(backups)}}
    declared["controlPlane"] |= {"repair": {"rebuild": True}, "configPatches": [quota_patch()]}
    declared["workers"][POOL] |= {
        "talosVersion": OLD_TALOS,
        "repair": {"rebuild": True},
        "rollout": {"maxSurge": 1},
        "dataVolumes": {"data": {"sizeGb": 1}},
    }
    return declared


class Cluster:
    def __init__(self, lab, path, *, program):
        self.lab, self.cloud, self.is_program = lab, lab.openstack(), program
        self.path, self.backups = path, path / "backups"
        declare = PythonProgram if program else Folder.declaring
        self.folder = declare(lab, path / "project", spec(self.backups))

    def create(self):
        if self.is_program:
            self.folder.up()
        else:
            self.folder.run("converge", "--yes")
        self.folder.run("kubeconfig", "kubeconfig")
        self.folder.run("talosconfig", "talosconfig")
        canary = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "canary"}, "data": {"song": CANARY}}
        self.apply(canary, *guarded_deployment("web", 2))

    def kubectl(self, *arguments, stdin=""):
        """Retries while the API's address moves."""
        argv = ["kubectl", "--kubeconfig=kubeconfig", "--request-timeout=10s", *arguments]
        return eventually(lambda: [self.lab.run(argv, cwd=self.folder.path, stdin=stdin).stdout], 90)[0]

    def apply(self, *objects):
        self.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(objects))

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "-o", "json"))

    def nodes(self):
        return {node["metadata"]["name"]: node for node in self.get("nodes")["items"]}

    def members(self):
        address = self.nodes()[CONTROL_PLANES[0]]["status"]["addresses"][0]["address"]
        listed = self.folder.tool("talosctl", "--talosconfig=talosconfig", "-n", address, "etcd", "members")
        return sorted(line.split()[2] for line in listed.splitlines()[1:])

    def servers(self):
        return {server.name: server for server in self.cloud.compute.servers()}

    def volumes(self):
        """The id of each volume, with the names of the servers that it is attached to."""
        names = {server.id: name for name, server in self.servers().items()}
        volumes = self.cloud.block_storage.volumes()
        return {each.id: [names.get(one["server_id"]) for one in each.attachments] for each in volumes}


def readiness(node):
    """Returns whether the Node is Ready, and since when, in epoch seconds."""
    for condition in node["status"].get("conditions", []):
        if condition["type"] == "Ready":
            return condition["status"] == "True", datetime.fromisoformat(condition["lastTransitionTime"]).timestamp()
    return False, None
