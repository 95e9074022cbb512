"""Which changes to a config can cut a node off, while all its services stay healthy."""

from collections.abc import Iterable

from talostack.machineconfig.diff import Change

_NETWORK = (
    *("machine.network.interfaces", "machine.network.kubespan", "machine.sysctls.net."),
    *("NetworkRuleConfig", "NetworkDefaultActionConfig", "EthernetConfig", "KubeSpan", "WireguardConfig"),
    *("Link", "DummyLinkConfig", "BondConfig", "BridgeConfig", "VLANConfig", "DHCPv", "RouteConfig"),
)
_WAY_TO_THE_API = (
    *("machine.kubelet.", "machine.features.kubePrism", "machine.network.", "cluster.controlPlane."),
    *("ResolverConfig", "StaticHostConfig"),
)


def may_cut_off_talos(changes: Iterable[Change]) -> bool:
    return any(change.path.startswith(_NETWORK) for change in changes)


def may_cut_off_kubelet(changes: Iterable[Change]) -> bool:
    return any(change.path.startswith(_NETWORK + _WAY_TO_THE_API) for change in changes)
