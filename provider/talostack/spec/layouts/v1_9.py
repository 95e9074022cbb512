"""The format up to contract 1.11, in which one main document holds every generated setting."""

from talostack.spec.layouts.layout import Group, Layout

ROLE = "machine.type"
# The section of each Kubernetes component, by the name that talosctl's flags and stored tasks give it.
COMPONENTS = {
    "kubelet": "machine.kubelet",
    "apiserver": "cluster.apiServer",
    "controller-manager": "cluster.controllerManager",
    "scheduler": "cluster.scheduler",
    "proxy": "cluster.proxy",
}
IMAGES = {name: f"{section}.image" for name, section in COMPONENTS.items()}
# The settings that come from the secrets bundle, each with its path in the bundle.
SECRETS = {
    "cluster.id": "cluster.id",
    "cluster.secret": "cluster.secret",
    "cluster.token": "secrets.bootstraptoken",
    "cluster.aescbcEncryptionSecret": "secrets.aescbcencryptionsecret",
    "cluster.secretboxEncryptionSecret": "secrets.secretboxencryptionsecret",
    "machine.token": "trustdinfo.token",
    "cluster.etcd.ca": "certs.etcd",
    "cluster.ca": "certs.k8s",
    "cluster.aggregatorCA": "certs.k8saggregator",
    "cluster.serviceAccount": "certs.k8sserviceaccount",
    "machine.ca": "certs.os",
}

# What a node accepts under `machine` without a reboot.
_APPLIED_LIVE = (
    r"(ca|acceptedCAs|certSANs|time|install|network|sysfs|sysctls|logging|controlPlane|kubelet|kernel"
    r"|registries|pods|seccompProfiles|node(Labels|Annotations|Taints)"
    r"|features\.(kubePrism|hostDNS|imageCache|kubernetesTalosAPIAccess|nodeAddressSortAlgorithm))\b"
)

LAYOUT = Layout(
    moved={},
    groups={
        Group.SECRET: (
            r"cluster\.id$",
            r"(?i:.*(ca|serviceAccount|clientIdentity)\.(key|crt)$)",
            r"(?i:.*(token|secret|password|passphrase|privateKey|presharedKey|credentials?|\.auth)$)",
            r"(?i:.*\.(env|variables)\.(?!(https?|no)_proxy$))",
            r"(?i:.*\.(env|httpHeaders)\[\d+\]\.value$)",
            r"(?i:.*\.(extraManifestH|h)eaders\.)",
            r"(?i:.*\.(contents?|manifest)$)",  # A file or a manifest can hold anything.
            r"ExtensionServiceConfig\b.*\.environment\[\d+\]$",
            r"SideroLinkConfig\b.*\.apiUrl$",
        ),
        Group.NEVER_SECRET: (r"machine\.(nodeLabels|sysctls|sysfs)\.",),
        Group.NEEDS_REBOOT: (
            rf"machine\.(?!{_APPLIED_LIVE})",
            r"machine\.install\.extraKernelArgs",
            "persist",
            r"TrustedRootsConfig\b",  # A node accepts it, but its services read it only when they start.
        ),
        Group.ETCD: (r"cluster\.etcd\.(?!ca\.)",),
        # Logins are in containerd's own config. Mirrors and TLS settings are in files that it reads for each pull.
        Group.REGISTRY_LOGIN: (r"machine\.registries\.config\..+\.auth\.\w+$",),
        Group.NETWORK: (
            r"machine\.(network\.interfaces|network\.kubespan|sysctls\.net\.)",
            "NetworkRuleConfig|NetworkDefaultActionConfig|EthernetConfig|KubeSpan",
        ),
        Group.API_ACCESS: (r"machine\.(kubelet\.|features\.kubePrism|network\.)", r"cluster\.controlPlane\."),
        Group.PULLS: (r"machine\.(registries|network)\.",),
        Group.KUBERNETES: (r"cluster\.", r"machine\.kubelet\."),
        Group.API_SERVER: (r"cluster\.apiServer\.",),
        Group.SHARED_ADDRESS: (r".*\.vip\.ip$",),
        Group.OWNERSHIP: (r"machine\.node(Labels|Annotations)\.talostack\.io/(role|pool|claimant|name)$",),
        Group.AUTOMATIC: (
            r"machine\.install\.image$",
            r"machine\.nodeAnnotations\.talostack\.io/for-installer$",
            r"machine\.nodeLabels\.node\.kubernetes\.io/exclude-from-external-load-balancers$",
        ),
    },
)
