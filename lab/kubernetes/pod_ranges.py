"""The controller manager's flags for giving each Node its pod ranges."""

from lab.talos.config import MachineConfig


def allocation_flags(config: MachineConfig) -> dict[str, object]:
    """Talos always sets these. The lab does so only for IPv6, since it spares other clusters a controller."""
    subnets = config.get("cluster.network.podSubnets", [])
    if not any(":" in subnet for subnet in subnets):
        return {}
    document, extra = config.document("KubeNetworkConfig"), config.get("cluster.controllerManager.extraArgs", {})
    masks = {f"node-cidr-mask-size-ipv{version}": document.get(f"nodeCIDRMaskSizeIPv{version}") for version in (4, 6)}
    return {
        "allocate-node-cidrs": "true",
        "cluster-cidr": ",".join(subnets),
        "service-cluster-ip-range": ",".join(config.service_subnets),
        **{name: size for name, size in masks.items() if size},
        **{name: value for name, value in extra.items() if "node-cidr" in name},
    }
