"""The fields of the main document that may not stand beside a newer document."""

from lab.talos.v1alpha1 import dig
from lab.talosctl.config.documents import Json

_SET = "is already set in v1alpha1 config"
_USE_ONLY = (
    "is already set in the v1alpha1 config ({}). Please remove it and use only the new {} document to avoid conflicts"
)
_NOT_WITH = "config in v1alpha1 config ({}) can't be used with {} document, please remove it to avoid conflicts"
_NETWORK = ".machine.cluster.network"
_ADMISSION = {"cluster.apiServer.admissionControl": f"admission control plugin config {_SET}"}


def _named(subject: str, *paths: str) -> dict[str, str]:
    return {path: f"{subject} {_SET} (.{path})" for path in paths}


def _bare(*paths: str) -> dict[str, str]:
    return {path: f".{path} {_SET}" for path in paths}


# Talos reports the first of a kind's conflicts. For the resolver's older ones, the real talosctl does.
_CONFLICTS: dict[str, dict[str, str]] = {
    "CRIBaseRuntimeSpecConfig": {
        "machine.baseRuntimeSpecOverrides": "base runtime spec overrides are already set in v1alpha1 config"
    },
    "DiscoveryIdentityConfig": dict.fromkeys(
        ["cluster.id", "cluster.secret"],
        "cluster identity is already configured in .cluster.id/.cluster.secret of the v1alpha1 config",
    ),
    "DiscoveryServiceConfig": {
        "cluster.discovery": "discovery service is already configured in .cluster.discovery of the v1alpha1 config"
    },
    "ImageCacheConfig": {"machine.features.imageCache": f"image cache config {_SET}"},
    "KubeAdmissionControlConfig": _ADMISSION,
    "KubeAggregatorCAConfig": _named("kube-apiserver aggregator CA", "cluster.aggregatorCA"),
    "KubeAPIServerCAConfig": _named("kube-apiserver CA", "cluster.ca"),
    "KubeAPIServerConfig": _named("kube-apiserver config", "cluster.apiServer")
    | _named("kube-apiserver API port", "cluster.controlPlane.localAPIServerPort"),
    "KubeAuditPolicyConfig": {"cluster.apiServer.auditPolicy": f"audit policy config {_SET}"},
    "KubeAuthorizerConfig": _ADMISSION,  # Talos checks the admission plugins here, and not the authorizers.
    "KubeClusterConfig": {
        path: f"cluster {subject} {_USE_ONLY.format(f'.{path}', 'KubeClusterConfig')}"
        for subject, path in (("name", "cluster.clusterName"), ("endpoint", "cluster.controlPlane.endpoint"))
    },
    "KubeControllerManagerConfig": _named(
        "kube-controller-manager config", "cluster.controllerManager", "machine.controlPlane.controllerManager"
    ),
    "KubeCoreDNSConfig": _named("CoreDNS config", "cluster.coreDNS"),
    "KubeCredentialProviderConfig": {
        "machine.kubelet": "cannot use KubeCredentialProviderConfig with legacy kubelet configuration"
        " (.machine.kubelet)"
    },
    "KubeEtcdEncryptionConfig": dict.fromkeys(
        ["cluster.secretboxEncryptionSecret", "cluster.aescbcEncryptionSecret"], f"etcd encryption config {_SET}"
    ),
    "KubeFlannelCNIConfig": {
        "cluster.network": f"cluster network {_NOT_WITH.format(_NETWORK, 'KubeFlannelCNIConfig')}"
    },
    "KubeletConfig": _named("kubelet config", "machine.kubelet"),
    "KubeNetworkConfig": {
        "cluster.network": f"cluster network config {_USE_ONLY.format(_NETWORK, 'KubeNetworkConfig')}"
    },
    "KubeNodeConfig": _bare(
        *("cluster.allowSchedulingOnControlPlanes", "cluster.allowSchedulingOnMasters"),
        *("machine.kubelet.skipNodeRegistration", "machine.kubelet.registerWithFQDN", "machine.kubelet.nodeIP"),
        *("machine.nodeLabels", "machine.nodeAnnotations", "machine.nodeTaints"),
    ),
    "KubePrismConfig": {
        "machine.features.kubePrism": f"KubePrism {_NOT_WITH.format('.machine.features.kubePrism', 'KubePrismConfig')}"
    },
    "KubeProxyConfig": {
        "cluster.proxy": f"cluster proxy {_NOT_WITH.format('.machine.cluster.proxy', 'KubeProxyConfig')}"
    },
    "KubeSchedulerConfig": _named("kube-scheduler config", "cluster.scheduler", "machine.controlPlane.scheduler"),
    "KubeServiceAccountConfig": _named("service account", "cluster.serviceAccount"),
    "KubeSpanConfig": {
        "machine.network.kubespan": "kubespan is already configured in v1alpha1 machine.network.kubespan"
    },
    "KubeTalosAPIAccessConfig": _bare("machine.features.kubernetesTalosAPIAccess"),
    "UnattendedInstallConfig": {
        "machine.install": "UnattendedInstallConfig config is incompatible with v1alpha1 config (.machine.install)"
    },
}
# These count only with content. An empty section or map elsewhere is a conflict too.
_UNLESS_EMPTY = {
    *_ADMISSION,
    *("cluster.apiServer.auditPolicy", "machine.baseRuntimeSpecOverrides", "cluster.controlPlane.localAPIServerPort"),
}


def conflict(document: Json, main: Json) -> str | None:
    rules = _bare("machine.features.hostDNS") if document.get("hostDNS") else _CONFLICTS.get(document["kind"], {})
    for path, message in rules.items():
        value = dig(main, path)
        if value not in (None, "") and (value or path not in _UNLESS_EMPTY):
            return message
    return None
