"""What an older Talos cannot parse, though a newer talosctl finds it valid."""

from lab.talos.config import MachineConfig
from lab.talos.rules.versions import minor

_KINDS_ADDED = {
    10: "EthernetConfig PCIDriverRebindConfig UserVolumeConfig",
    11: "ExistingVolumeConfig RawVolumeConfig SwapVolumeConfig ZswapConfig",
    12: "BondConfig BridgeConfig DHCPv4Config DHCPv6Config DummyLinkConfig HCloudVIPConfig HostnameConfig"
    " Layer2VIPConfig LinkAliasConfig LinkConfig OOMConfig RegistryAuthConfig RegistryMirrorConfig"
    " RegistryTLSConfig ResolverConfig StaticHostConfig TimeSyncConfig VLANConfig WireguardConfig",
}
_KEYS_ADDED = {
    "machine.install.grubUseUKICmdline": 12,
    "machine.network.kubespan.filters.excludeAdvertisedNetworks": 12,
}


def parse_problem(config: MachineConfig, talos: str) -> str | None:
    unknown = {kind for added, kinds in _KINDS_ADDED.items() if added > minor(talos) for kind in kinds.split()}
    for path, added in _KEYS_ADDED.items():
        if added > minor(talos) and config.get(path) is not None:
            nested = "\n".join(f"{'    ' * depth}{key}:" for depth, key in enumerate(path.split(".")))
            return f"unknown keys found during decoding:\n{nested} {str(config.get(path)).lower()}\n"
    for document in config.extras:
        if document["kind"] in unknown:
            return f'"{document["kind"]}" "{document.get("apiVersion", "")}": not registered'
    return None
