"""A host cluster for pools of pods: one machine, built by hand, with Talos's default ranges and Pod Security."""

import json

from lab.install import kubernetes as plugin
from lab.kubernetes.hosting_rules import PROVISIONER
from support.hand_built import HandBuilt, eventually
from support.manual import shell

NAMESPACE = "clusters"
# The defaults are the host's.
RANGES = {"podCidrs": ["10.200.0.0/16"], "serviceCidrs": ["10.201.0.0/16"]}

_STORAGE_CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": PROVISIONER,
}


class PodHost(HandBuilt):
    """Give `env` to the Stack, `pool(count)` to its pools, and add RANGES to its `kubernetes`."""

    def __init__(self, lab, folder, address="192.0.2.200"):
        plugin.install()
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(lab, folder, address, talos="v1.12.6", kubernetes="1.34.3")
        self.env = {"KUBECONFIG": str(folder / "kubeconfig")}
        self.add("host", address, "controlplane", {"cluster": {"allowSchedulingOnControlPlanes": True}})
        self.bootstrap("host")
        eventually(lambda: self.kubectl("apply", "-f", "-", stdin=json.dumps(_STORAGE_CLASS)))
        lab.run(shell("pods.md#run-nodes-as-pods"), env=self.env)
        eventually(self.ready_nodes)

    @staticmethod
    def pool(count, **settings):
        return {"count": count, "pods": {"namespace": NAMESPACE, **settings}}

    def objects(self, kinds="statefulsets,pods,services,secrets,persistentvolumeclaims,poddisruptionbudgets"):
        """Returns the objects in the namespace, by Kind/name. There are none after a destroy."""
        items = self.get(kinds, "--namespace", NAMESPACE)["items"]
        return {f"{item['kind']}/{item['metadata']['name']}": item for item in items}
