"""The kinds of document, and the fields of older kinds, that Talos 1.13 and 1.14 added. `fields` explains the marks."""

from lab.talosctl.config.fields import Leaf, Struct

TEXT, FLAG, NUMBER, MODE, DURATION, URL, PREFIX, CEL, TEXTS, ARGS, FREE = Leaf


def _each(kind: object, keys: str) -> Struct:
    return dict.fromkeys(keys.split(), kind)


_NAMED: Struct = {"name!": TEXT}
_PROBE = _NAMED | {"interval": DURATION, "failureThreshold": NUMBER}
_LINK: Struct = {
    "up": FLAG,
    "mtu": NUMBER,
    "addresses": [{"address!": PREFIX, "routePriority*": NUMBER}],
    "routes": [{"destination": PREFIX, **_each(TEXT, "gateway source table"), **_each(NUMBER, "metric mtu")}],
    "multicast": FLAG,
}
_MOUNT = _each(FLAG, "disableAccessTime secure")
_SCHEDULES = _each({"enabled": FLAG, "interval": DURATION}, "trim* scrub*")
_XFS: Struct = {"xfs*": {"minAllocationGroupSize": TEXT}}
_DISCARDS: Struct = {"encryption.allowDiscards": FLAG}
_RESOURCES = _each(FREE, "requests limits")
_POD: Struct = {"extraArgs": ARGS, "env": TEXTS, "resources": _RESOURCES}
_AUTHORITIES: Struct = {"issuingCA*": _each(TEXT, "cert key"), "acceptedCAs": [TEXT]}
_BY_VOLUME: Struct = {"volumeSelector": {"match": CEL}}
_CONTAINER_MOUNT: Struct = {"destination!": TEXT, "options": [TEXT]}

_KINDS_OF_1_13: dict[str, Struct] = {
    "BlackholeRouteConfig": _NAMED | {"metric": NUMBER},
    "EnvironmentConfig": {"variables!": TEXTS},
    "ExternalVolumeConfig": _NAMED
    | {"filesystemType!": TEXT, "mount": {"readOnly": FLAG, **_MOUNT, "virtiofs*": {"tag!": TEXT}}},
    "ImageVerificationConfig": {
        "rules": [
            {"image": TEXT, **_each(FLAG, "skip deny")}
            | {"keyless*": _each(TEXT, "issuer subject subjectRegex"), "publicKey*": {"certificate": TEXT}}
        ]
    },
    "KubeSpanConfig": _each(FLAG, "enabled advertiseKubernetesNetworks allowDownPeerBypass harvestExtraEndpoints")
    | {"mtu*": NUMBER, "filters*": {"endpoints": [TEXT], "excludeAdvertisedNetworks": [PREFIX]}},
    "RoutingRuleConfig": _NAMED
    | _each(PREFIX, "src dst")
    | _each(TEXT, "table! action iifName oifName")
    | _each(NUMBER, "fwMark fwMask"),
    "TCPProbeConfig": _PROBE | {"endpoint!": TEXT, "timeout": DURATION},
    "VRFConfig": _NAMED | {"hardwareAddr": TEXT, "links": [TEXT], "table!": TEXT} | _LINK,
}

_CONTROL_PLANE: dict[str, Struct] = {
    "KubeAdmissionControlConfig": _NAMED | {"configuration!": FREE},
    "KubeAggregatorCAConfig": _AUTHORITIES,
    "KubeAPIServerConfig": {"image!": TEXT, **_POD, "apiPort*": NUMBER, "certExtraSANs": [TEXT], "startupProbes": FLAG},
    "KubeAuditPolicyConfig": {"configuration!^": FREE},
    "KubeAuthenticationConfig": {"configuration!^": FREE},
    "KubeAuthorizerConfig": _NAMED | {"type!": TEXT, "webhook": FREE},
    "KubeControllerManagerConfig": {"enabled": FLAG, "image!": TEXT, **_POD},
    "KubeCoreDNSConfig": {"enabled": FLAG, "image": TEXT},
    "KubeEtcdEncryptionConfig": {"config!": FREE},
    "KubeFlannelCNIConfig": {"backendType!": TEXT, **_each(NUMBER, "backendPort backendMTU")}
    | {"backendExtraConfig": FREE, "resources": _RESOURCES, "extraArgs": [TEXT], "kubeNetworkPoliciesEnabled": FLAG},
    "KubeProxyConfig": {"enabled": FLAG, **_each(TEXT, "image mode")}
    | {"config!": FREE, "extraArgs": ARGS, "resources": _RESOURCES},
    "KubeSchedulerConfig": {"enabled": FLAG, "image!": TEXT, "config!": FREE, **_POD},
    "KubeServiceAccountConfig": {
        "issuer!": {"privateKey!": TEXT, "issuerURL!": URL},
        "accepted": {"publicKeys": [TEXT], "issuers": [URL], "audiences": [TEXT]},
    },
    "KubeTalosAPIAccessConfig": _each([TEXT], "allowedRoles allowedKubernetesNamespaces"),
}
CONTROL_PLANE_ONLY = frozenset(_CONTROL_PLANE)

_KINDS_OF_1_14: dict[str, Struct] = _CONTROL_PLANE | {
    "BGPInstanceConfig": _NAMED
    | _each(TEXT, "vrf routerID routeSource")
    | _each(NUMBER, "localASN! maxPaths")
    | _each(FLAG, "multipath installRoutes")
    | {
        "advertise^": [TEXT],
        "importRoutes^": [{"bgpInstance!": TEXT, "prefixes!": [PREFIX]}],
        "neighbors^": [
            {**_each(TEXT, "address link"), **_each(NUMBER, "peerASN localASN"), "passive": FLAG, "holdTime": DURATION}
            | {"bfd*": {**_each(DURATION, "transmitInterval receiveInterval"), "detectMultiplier": NUMBER}}
        ],
    },
    "ContainerConfig": _NAMED
    | _each(TEXT, "image! workingDir")
    | _each([TEXT], "entrypoint args environment")
    | {
        "runAs*": _each(NUMBER, "uid* gid*"),
        "mounts": [
            {
                "userVolume*": _NAMED | _CONTAINER_MOUNT,
                "tmpfs*": _CONTAINER_MOUNT | {"size": TEXT},
                "hostPath*": {"source!": TEXT, **_CONTAINER_MOUNT},
            }
        ],
        "security*": {"profile": TEXT, "capabilities*": _each([TEXT], "add drop")},
        "network*": {"mode": TEXT},
        "resources*": {"limits*": _each(TEXT, "cpu memory")},
        "dependsOn*": {**_each([TEXT], "paths networks containers"), "time": FLAG},
    },
    "CRIBaseRuntimeSpecConfig": {"overrides^": FREE},
    "CRICustomizationConfig": _NAMED | {"content!": TEXT},
    "DiscoveryIdentityConfig": _each(TEXT, "clusterID! clusterSecret!"),
    "DiscoveryServiceConfig": _NAMED | {"endpoint!": URL},
    "EtcFileConfig": _NAMED | {"mode!": MODE, "contents!": TEXT},
    "FilesystemScrubConfig": {"interval": DURATION},
    "FilesystemTrimConfig": {"interval": DURATION},
    "HTTPProbeConfig": _PROBE | {"url!": URL, "timeout": DURATION},
    "ImageCacheConfig": {"local!": {"enabled": FLAG}},
    "KernelModuleConfig": _NAMED | {"parameters": [TEXT]},
    "KubeAPIServerCAConfig": _AUTHORITIES,
    "KubeClusterConfig": {"clusterName!": TEXT, "endpoint!": URL},
    "KubeCredentialProviderConfig": {"configuration!^": FREE},
    "KubeExternalManifestConfig": _NAMED | {"headers": TEXTS, "url!": URL},
    "KubeInlineManifestConfig": _NAMED | {"manifest!": TEXT},
    "KubeletConfig": {"image!": TEXT, "config!": FREE, "extraArgs": ARGS, "clusterDNS": [TEXT]}
    | {"defaultRuntimeSeccompProfileEnabled": FLAG},
    "KubeNetworkConfig": {"dnsDomain!": TEXT, **_each([PREFIX], "podSubnets!^ serviceSubnets!^")}
    | _each(NUMBER, "nodeCIDRMaskSizeIPv4 nodeCIDRMaskSizeIPv6"),
    "KubeNodeConfig": _each(FLAG, "skipNodeRegistration registerWithFQDN")
    | {"nodeIP!": {"validSubnets": [TEXT]}, **_each(TEXTS, "labels annotations taints")},
    "KubePrismConfig": {"port!": NUMBER, "tlsServerName": TEXT},
    "KubeStaticPodConfig": _NAMED | {"pod!^": FREE},
    "LVMLogicalVolumeConfig": _NAMED
    | {
        "type!": TEXT,
        **_each(NUMBER, "mirrors* stripes*"),
        "provisioning!": _each(TEXT, "volumeGroup! minSize maxSize"),
    },
    "LVMVolumeGroupConfig": _NAMED | {"provisioning!": _BY_VOLUME},
    "RAIDArrayConfig": _NAMED | {**_each(TEXT, "level! metadata"), "provisioning!": _BY_VOLUME},
    "SecurityProfileConfig": {"workloadIsolation": FLAG},
    "SysctlConfig": {"params!": TEXTS},
    "SysfsConfig": {"params!": TEXTS},
    "UdevRulesConfig": {"rules": [TEXT]},
    "UnattendedInstallConfig": {
        "reboot": FLAG,
        "installer!": {"image": TEXT},
        "provisioning!": {"diskSelector": {"match": CEL}, "wipe": FLAG},
    },
    "VethConfig": _NAMED | {"peer!": _NAMED | _LINK} | _LINK,
}

# By dotted path. The main document's kind is empty.
_FIELDS_OF_1_13: dict[str, Struct] = {
    "": {"cluster.network.cni.flannel.kubeNetworkPoliciesEnabled": FLAG},
    "ExistingVolumeConfig": _each(FLAG, "mount.disableAccessTime mount.secure"),
    "UserVolumeConfig": {"mount": _MOUNT},
    "VolumeConfig": {"mount": {"secure": FLAG}},
}
_FIELDS_OF_1_14: dict[str, Struct] = {
    "DHCPv4Config": {"ignoreRoutes": FLAG},
    "ExistingVolumeConfig": _SCHEDULES,
    "RawVolumeConfig": _DISCARDS,
    "ResolverConfig": {
        "nameservers": [_each(TEXT, "address! protocol tlsServerName")],
        "hostDNS": _each(FLAG, "enabled forwardKubeDNSToHost resolveMemberNames"),
    },
    "SwapVolumeConfig": _DISCARDS,
    "TimeSyncConfig": {"ntp.useNTS": FLAG},
    "UserVolumeConfig": {"filesystem.xfs*": _XFS["xfs*"], **_DISCARDS, **_SCHEDULES},
    "VolumeConfig": {"filesystem": _XFS, **_DISCARDS, "mount": _MOUNT, **_SCHEDULES},
}

# From 1.13 each of their values may be a list.
ARGUMENT_PATHS = (
    "machine.kubelet.extraArgs",
    *(f"cluster.{part}.extraArgs" for part in ("apiServer", "controllerManager", "scheduler", "proxy", "etcd")),
)


def new_kind(kind: str, minor: int) -> Struct | None:
    """The fields of a kind that this version knows and 1.12 does not."""
    return _KINDS_OF_1_13.get(kind) or (_KINDS_OF_1_14.get(kind) if minor >= 14 else None)


def new_fields(kind: str, minor: int) -> Struct:
    return _FIELDS_OF_1_13.get(kind, {}) | (_FIELDS_OF_1_14.get(kind, {}) if minor >= 14 else {})
