"""The port on which a node gets Flannel's traffic."""

from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.patches import patches_for, read_patches
from talostack.spec.cluster import ClusterSpec
from talostack.spec.documents import Document
from talostack.spec.layouts.layout import DELETE
from talostack.spec.layouts.v1_14 import FLANNEL, NETWORK
from talostack.spec.nodes import declared_nodes

_GENERATED = {"backendType": "vxlan", "backendPort": 4789}
# Where a document names no port, Flannel takes the kernel's.
_KERNELS_PORT = 8472


def tunnel_port(config: MachineConfig, spec: ClusterSpec) -> str | None:
    """Returns the UDP port of its VXLAN, or None if there is none or it is not known."""
    # In a cluster that others created, a worker's config need not tell which CNI the control planes install.
    if config.cni != "flannel" or (config.is_worker and (spec.join_token or spec.adoption)):
        return None
    if config.is_worker and config.of_kind(NETWORK):
        settings = _of_control_planes(spec)
    else:
        settings = next(iter(config.of_kind(FLANNEL)), _GENERATED)
    if settings.get("backendType") != "vxlan":
        return None
    port = str(settings.get("backendPort"))
    return port if port.isdecimal() else str(_KERNELS_PORT)


def _of_control_planes(spec: ClusterSpec) -> Document:
    """Merges the document from their patches, as a worker's config does not have it."""
    settings: Document = _GENERATED if spec.kubernetes.cni == "flannel" else {}
    first = next((node for node in declared_nodes(spec) if node.is_control_plane), None)
    for patch in patches_for(first, read_patches(spec)[0]) if first else ():
        settings = {} if patch.is_whole else settings
        for each in MachineConfig.parse(patch.text).of_kind(FLANNEL):
            settings = {} if DELETE.items() <= each.items() else settings | each
    return settings
