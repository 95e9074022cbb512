"""The documents and fields that an older Talos cannot parse, although a newer talosctl finds them valid."""

from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.merging import touches
from talostack.spec import versions
from talostack.spec.documents import under_its_kind

_ENCRYPTED = ("VolumeConfig", "UserVolumeConfig", "RawVolumeConfig", "SwapVolumeConfig")


def _in_volumes(field: str) -> str:
    return " ".join(f"{kind}.{field}" for kind in _ENCRYPTED)


# What each release has added to the types in Talos's pkg/machinery/config. None has dropped anything.
_ADDED = {
    "v1.10.0": "EthernetConfig PCIDriverRebindConfig UserVolumeConfig SideroLinkConfig.uniqueToken",
    "v1.11.0": (
        "ExistingVolumeConfig RawVolumeConfig SwapVolumeConfig ZswapConfig VolumeConfig.encryption "
        "UserVolumeConfig.encryption.keys.lockToState UserVolumeConfig.filesystem.projectQuotaSupport"
    ),
    "v1.12.0": (
        "BondConfig BridgeConfig DHCPv4Config DHCPv6Config DummyLinkConfig HCloudVIPConfig HostnameConfig "
        "Layer2VIPConfig LinkAliasConfig LinkConfig OOMConfig RegistryAuthConfig RegistryMirrorConfig "
        "RegistryTLSConfig ResolverConfig StaticHostConfig TimeSyncConfig VLANConfig WireguardConfig "
        "machine.install.grubUseUKICmdline EthernetConfig.wakeOnLan UserVolumeConfig.volumeType "
        + _in_volumes("encryption.keys.tpm.options")
    ),
    "v1.12.4": "machine.network.kubespan.filters.excludeAdvertisedNetworks",
    "v1.12.9": "OOMConfig.strictCgroupClassOrdering",
    "v1.13.0": (
        "BlackholeRouteConfig EnvironmentConfig ExternalVolumeConfig ImageVerificationConfig KubeSpanConfig "
        "RoutingRuleConfig TCPProbeConfig VRFConfig cluster.network.cni.flannel.kubeNetworkPoliciesEnabled "
        "ExistingVolumeConfig.mount.disableAccessTime ExistingVolumeConfig.mount.secure UserVolumeConfig.mount "
        "VolumeConfig.mount"
    ),
    "v1.14.0": (
        "BGPInstanceConfig CRIBaseRuntimeSpecConfig CRICustomizationConfig ContainerConfig DiscoveryIdentityConfig "
        "DiscoveryServiceConfig EtcFileConfig FilesystemScrubConfig FilesystemTrimConfig HTTPProbeConfig "
        "ImageCacheConfig KernelModuleConfig KubeAPIServerCAConfig KubeAPIServerConfig KubeAdmissionControlConfig "
        "KubeAggregatorCAConfig KubeAuditPolicyConfig KubeAuthenticationConfig KubeAuthorizerConfig KubeClusterConfig "
        "KubeControllerManagerConfig KubeCoreDNSConfig KubeCredentialProviderConfig KubeEtcdEncryptionConfig "
        "KubeExternalManifestConfig KubeFlannelCNIConfig KubeInlineManifestConfig KubeNetworkConfig KubeNodeConfig "
        "KubePrismConfig KubeProxyConfig KubeSchedulerConfig KubeServiceAccountConfig KubeStaticPodConfig "
        "KubeTalosAPIAccessConfig KubeletConfig LVMLogicalVolumeConfig LVMVolumeGroupConfig RAIDArrayConfig "
        "SecurityProfileConfig SysctlConfig SysfsConfig UdevRulesConfig UnattendedInstallConfig VethConfig "
        "DHCPv4Config.ignoreRoutes ExistingVolumeConfig.scrub ExistingVolumeConfig.trim ResolverConfig.hostDNS "
        "ResolverConfig.nameservers.protocol ResolverConfig.nameservers.tlsServerName TimeSyncConfig.ntp.useNTS "
        "UserVolumeConfig.filesystem.xfs UserVolumeConfig.scrub UserVolumeConfig.trim VolumeConfig.filesystem "
        "VolumeConfig.mount.disableAccessTime VolumeConfig.scrub VolumeConfig.trim "
        + _in_volumes("encryption.allowDiscards")
    ),
}
# Fields that a patch release of 1.12 had before 1.13 did.
_ADDED_AGAIN = {"v1.13.4": "OOMConfig.strictCgroupClassOrdering"}


def unknown_to(talos: str, config: MachineConfig) -> dict[str, str]:
    """Returns the config's kinds and fields that this Talos refuses, each with the next release that knows it."""
    # A release's alphas and betas count as the release.
    version = versions.parse(talos).finalize_version()
    again = {first: names for first, names in _ADDED_AGAIN.items() if versions.series(first) == versions.series(talos)}
    trees = [under_its_kind(each) for each in config.documents]
    return {
        name: first
        for first, names in (_ADDED | again).items()
        if version < versions.parse(first)
        for name in names.split()
        if touches(trees, name.split("."))
    }


def unknown_to_installer(talos: str, config: MachineConfig) -> list[str]:
    """Returns what the installer cannot parse, except the install settings, which the upgrade step adapts first."""
    return [name for name in unknown_to(talos, config) if not name.startswith("machine.install.")]
