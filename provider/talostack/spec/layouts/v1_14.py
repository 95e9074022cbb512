"""The format of contract 1.14, which moves the installation, the identity and all of Kubernetes into documents."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from talostack.spec.documents import Document, dig, is_true, with_value
from talostack.spec.layouts import forms, install_disk
from talostack.spec.layouts.forms import Converted, NamedDocuments, Reshaped, Switch
from talostack.spec.layouts.key_places import KEY, OLDER_KEY, EncryptionKey, IssuingCa, OtherCas
from talostack.spec.layouts.layout import DELETE, Group, Layout, Place, is_worker

INSTALL, RESOLVER = "UnattendedInstallConfig", "ResolverConfig"
IDENTITY, DISCOVERY = "DiscoveryIdentityConfig", "DiscoveryServiceConfig"
CLUSTER, NETWORK, NODE = "KubeClusterConfig", "KubeNetworkConfig", "KubeNodeConfig"
KUBELET, CREDENTIAL_PROVIDER, KUBE_PRISM = "KubeletConfig", "KubeCredentialProviderConfig", "KubePrismConfig"
CA, AGGREGATOR_CA = "KubeAPIServerCAConfig", "KubeAggregatorCAConfig"
SERVICE_ACCOUNT, ENCRYPTION = "KubeServiceAccountConfig", "KubeEtcdEncryptionConfig"
API_SERVER, ADMISSION, AUDIT = "KubeAPIServerConfig", "KubeAdmissionControlConfig", "KubeAuditPolicyConfig"
AUTHENTICATION, AUTHORIZER = "KubeAuthenticationConfig", "KubeAuthorizerConfig"
CONTROLLER_MANAGER, SCHEDULER = "KubeControllerManagerConfig", "KubeSchedulerConfig"
PROXY, FLANNEL, CORE_DNS = "KubeProxyConfig", "KubeFlannelCNIConfig", "KubeCoreDNSConfig"
INLINE_MANIFEST, EXTERNAL_MANIFEST = "KubeInlineManifestConfig", "KubeExternalManifestConfig"
_TALOS_ACCESS, _IMAGE_CACHE, _RUNTIME_SPEC = "KubeTalosAPIAccessConfig", "ImageCacheConfig", "CRIBaseRuntimeSpecConfig"

API_SERVER_KINDS = (API_SERVER, ADMISSION, AUDIT, AUTHENTICATION, AUTHORIZER)
# Talos refuses these on a worker.
CONTROL_PLANE_KINDS = (
    *API_SERVER_KINDS, AGGREGATOR_CA, SERVICE_ACCOUNT, ENCRYPTION, CONTROLLER_MANAGER, SCHEDULER, PROXY, FLANNEL,
    CORE_DNS, _TALOS_ACCESS,
)  # fmt: skip
# The key of a control plane's label and of its taint. Talos adds both by itself only without a KubeNodeConfig.
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


@dataclass(frozen=True)
class _Schedulable(Reshaped):
    """A control plane takes workloads if its document lacks the taint."""

    def load(self, documents: Sequence[Any]) -> Any:
        return (self.is_used_by(documents) and not is_worker(documents) and self.written(documents) is None) or None

    def store(self, documents: list[Document], value: Any) -> list[Document]:
        if is_worker(documents):
            return documents
        return self.as_written.write(documents, None if is_true(value) else "NoSchedule")

    def patch(self, documents: list[Document], value: Any) -> list[Document]:
        return self.as_written.write(documents, DELETE if is_true(value) else "NoSchedule")

    def read_patch(self, patch: Document) -> Any:
        taint = dig(patch, *self.keys)
        return None if taint is None else taint == DELETE


class _Taints(Place):
    def read_patch(self, patch: Document) -> Any:
        """Leaves out the control plane's own taint, which is another setting in the oldest format."""
        taints = super().read_patch(patch)
        return (with_value(taints, (CONTROL_PLANE,), None) or None) if isinstance(taints, dict) else taints


@dataclass(frozen=True)
class _Cni(Switch):
    """Flannel's document is the only choice of a CNI. A worker has none, so its config does not tell."""

    def load(self, documents: Sequence[Any]) -> Any:
        if (is_on := super().load(documents)) is None:
            return "none" if Place(NETWORK).is_used_by(documents) and not is_worker(documents) else None
        return "flannel" if is_on else "none"

    def store(self, documents: list[Document], value: Any) -> list[Document]:
        return super().store(documents, value in (None, True, "flannel") and not is_worker(documents))

    def patch(self, documents: list[Document], value: Any) -> list[Document]:
        return super().patch(documents, value == "flannel")


def _same(section: str, kind: str, keys: str) -> dict[str, Place]:
    """For the keys that a document has taken over from a section with their names and forms."""
    return {f"{section}.{key}": Place(kind, (key,)) for key in keys.split()}


def _disabled(kind: str) -> Place:
    return Converted(kind, ("enabled",), form=forms.INVERTED)


_POD = "image extraArgs env resources"
_DISK = ("provisioning", "diskSelector", "match")

_MOVED: dict[str, Place] = {
    "machine.install.image": Place(INSTALL, ("installer", "image")),
    "machine.install.wipe": Place(INSTALL, ("provisioning", "wipe")),
    "machine.install.diskSelector": Converted(INSTALL, _DISK, form=install_disk.SELECTOR),
    "machine.install.disk": Converted(INSTALL, _DISK, form=install_disk.DEVICE),
    "machine.network.nameservers": Converted(RESOLVER, ("nameservers",), form=forms.each_under("address")),
    "machine.network.searchDomains": Place(RESOLVER, ("searchDomains", "domains")),
    "machine.network.disableSearchDomain": Place(RESOLVER, ("searchDomains", "disableDefault")),
    "machine.features.hostDNS": Place(RESOLVER, ("hostDNS",)),
    "machine.features.kubePrism.port": Place(KUBE_PRISM, ("port",)),
    "machine.features.kubePrism.enabled": Switch(KUBE_PRISM, content={"port": 7445}),
    **_same("machine.features.kubernetesTalosAPIAccess", _TALOS_ACCESS, "allowedRoles allowedKubernetesNamespaces"),
    "machine.features.kubernetesTalosAPIAccess.enabled": Switch(_TALOS_ACCESS),
    "machine.features.imageCache.localEnabled": Place(_IMAGE_CACHE, ("local", "enabled")),
    "machine.baseRuntimeSpecOverrides": Place(_RUNTIME_SPEC, ("overrides",)),
    **_same("machine.kubelet", KUBELET, "image extraArgs clusterDNS defaultRuntimeSeccompProfileEnabled"),
    "machine.kubelet.extraConfig": Place(KUBELET, ("config",)),
    "machine.kubelet.credentialProviderConfig": Place(CREDENTIAL_PROVIDER, ("configuration",)),
    **_same("machine.kubelet", NODE, "nodeIP registerWithFQDN skipNodeRegistration"),
    "machine.nodeLabels": Place(NODE, ("labels",)),
    "machine.nodeAnnotations": Place(NODE, ("annotations",)),
    "machine.nodeTaints": _Taints(NODE, ("taints",)),
    "cluster.allowSchedulingOnControlPlanes": _Schedulable(NODE, ("taints", CONTROL_PLANE)),
    "cluster.id": Place(IDENTITY, ("clusterID",)),
    "cluster.secret": Place(IDENTITY, ("clusterSecret",)),
    "cluster.discovery.enabled": Switch(
        DISCOVERY, content={"name": "default", "endpoint": "https://discovery.talos.dev/"}
    ),
    "cluster.clusterName": Place(CLUSTER, ("clusterName",)),
    "cluster.controlPlane.endpoint": Place(CLUSTER, ("endpoint",)),
    "cluster.ca": IssuingCa(CA, ("issuingCA",)),
    "cluster.acceptedCAs": OtherCas(CA, ("acceptedCAs",)),
    "cluster.aggregatorCA": Converted(AGGREGATOR_CA, ("issuingCA",), form=forms.KEY_PAIR),
    "cluster.serviceAccount": Converted(
        SERVICE_ACCOUNT,
        ("issuer", "privateKey"),
        form=forms.Form(lambda pem: {"key": forms.to_base64(pem)}, lambda old: forms.to_pem(dig(old, "key"))),
    ),
    "cluster.aescbcEncryptionSecret": EncryptionKey(ENCRYPTION, ("config",), name=OLDER_KEY),
    "cluster.secretboxEncryptionSecret": EncryptionKey(ENCRYPTION, ("config",), name=KEY),
    **_same("cluster.network", NETWORK, "dnsDomain podSubnets serviceSubnets"),
    **_same("cluster.network.cni.flannel", FLANNEL, "extraArgs kubeNetworkPoliciesEnabled"),
    "cluster.network.cni.name": _Cni(FLANNEL, content={"backendType": "vxlan", "backendPort": 4789}),
    **_same("cluster.apiServer", API_SERVER, _POD),
    "cluster.apiServer.certSANs": Place(API_SERVER, ("certExtraSANs",)),
    "cluster.controlPlane.localAPIServerPort": Place(API_SERVER, ("apiPort",)),
    "cluster.apiServer.admissionControl": NamedDocuments(ADMISSION),
    "cluster.apiServer.auditPolicy": Place(AUDIT, ("configuration",)),
    "cluster.apiServer.authorizationConfig": NamedDocuments(AUTHORIZER),
    **_same("cluster.controllerManager", CONTROLLER_MANAGER, _POD),
    "machine.controlPlane.controllerManager.disabled": _disabled(CONTROLLER_MANAGER),
    **_same("cluster.scheduler", SCHEDULER, f"{_POD} config"),
    "machine.controlPlane.scheduler.disabled": _disabled(SCHEDULER),
    **_same("cluster.proxy", PROXY, "image mode extraArgs"),
    "cluster.proxy.disabled": _disabled(PROXY),
    "cluster.coreDNS.image": Place(CORE_DNS, ("image",)),
    "cluster.coreDNS.disabled": _disabled(CORE_DNS),
}

_CONFLICTS = {
    INSTALL: "machine.install",
    RESOLVER: "machine.network.nameservers machine.network.searchDomains machine.network.disableSearchDomain",
    f"{RESOLVER}.hostDNS": "machine.features.hostDNS",
    KUBE_PRISM: "machine.features.kubePrism",
    _TALOS_ACCESS: "machine.features.kubernetesTalosAPIAccess",
    _IMAGE_CACHE: "machine.features.imageCache",
    _RUNTIME_SPEC: "machine.baseRuntimeSpecOverrides",
    KUBELET: "machine.kubelet",
    CREDENTIAL_PROVIDER: "machine.kubelet",
    NODE: (
        "machine.nodeLabels machine.nodeAnnotations machine.nodeTaints machine.kubelet.nodeIP "
        "machine.kubelet.registerWithFQDN machine.kubelet.skipNodeRegistration "
        "cluster.allowSchedulingOnControlPlanes cluster.allowSchedulingOnMasters"
    ),
    IDENTITY: "cluster.id cluster.secret",
    DISCOVERY: "cluster.discovery",
    CLUSTER: "cluster.clusterName cluster.controlPlane.endpoint",
    CA: "cluster.ca cluster.acceptedCAs",
    AGGREGATOR_CA: "cluster.aggregatorCA",
    SERVICE_ACCOUNT: "cluster.serviceAccount",
    ENCRYPTION: "cluster.aescbcEncryptionSecret cluster.secretboxEncryptionSecret",
    NETWORK: "cluster.network",
    FLANNEL: "cluster.network",
    API_SERVER: "cluster.apiServer cluster.controlPlane.localAPIServerPort",
    ADMISSION: "cluster.apiServer.admissionControl",
    AUDIT: "cluster.apiServer.auditPolicy",
    # Talos's check of an authorizer looks at the admission plugins.
    AUTHORIZER: "cluster.apiServer.authorizationConfig cluster.apiServer.admissionControl",
    CONTROLLER_MANAGER: "cluster.controllerManager machine.controlPlane.controllerManager",
    SCHEDULER: "cluster.scheduler machine.controlPlane.scheduler",
    PROXY: "cluster.proxy",
    CORE_DNS: "cluster.coreDNS",
}
# The documents that talosctl generates in place of a section of the main document.
GENERATED_KINDS = tuple(sorted(
    kind for kind in _CONFLICTS
    if kind.isalnum() and kind not in (CREDENTIAL_PROVIDER, _TALOS_ACCESS, _IMAGE_CACHE, _RUNTIME_SPEC)
))  # fmt: skip

LAYOUT = Layout(
    moved=_MOVED,
    conflicts={new: tuple(old.split()) for new, old in _CONFLICTS.items()},
    alternatives={
        "machine.sysctls": Place("SysctlConfig", ("params",)),
        "machine.sysfs": Place("SysfsConfig", ("params",)),
        "machine.udev.rules": Place("UdevRulesConfig", ("rules",)),
        "machine.kernel.modules": NamedDocuments("KernelModuleConfig"),
        "cluster.inlineManifests": NamedDocuments(INLINE_MANIFEST, renamed={"contents": "manifest"}),
    },
    groups={
        Group.SECRET: (
            r"ContainerConfig\b.*\.environment\[\d+\]$",
            r"Kube\w+CAConfig\.(issuingCA|acceptedCAs)\b",
            rf"{SERVICE_ACCOUNT}\.accepted\.publicKeys\b",
        ),
        Group.NEVER_SECRET: (r"(Sysctl|Sysfs)Config\.params\.",),
        Group.NEEDS_REBOOT: (r"SecurityProfileConfig\b",),
        Group.NETWORK: (r"VethConfig|BGPInstanceConfig|SysctlConfig\.params\.net\.",),
        Group.API_ACCESS: (KUBELET, CREDENTIAL_PROVIDER, KUBE_PRISM),
        Group.PULLS: (_IMAGE_CACHE,),
        Group.KUBERNETES: (
            *CONTROL_PLANE_KINDS, KUBELET, CREDENTIAL_PROVIDER, CLUSTER, NETWORK, CA, IDENTITY, DISCOVERY,
            INLINE_MANIFEST, EXTERNAL_MANIFEST,
            rf"{NODE}\.taints\.",  # The kubelet's own config lists them.
        ),
        Group.API_SERVER: (*API_SERVER_KINDS, SERVICE_ACCOUNT, ENCRYPTION),
    },
)  # fmt: skip
