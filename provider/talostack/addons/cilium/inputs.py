"""The inputs of Cilium."""

from talostack.addons.inputs import HelmSettings, OnCluster


class CiliumSpec(HelmSettings, OnCluster):
    """Cilium, for a cluster with `kubernetes.cni: none`. It replaces kube-proxy if the cluster runs none."""
