"""The documents of Talos 1.13 and 1.14, read as the `v1alpha1` fields that they replace."""

import base64
import copy
from collections.abc import Callable, Iterable
from typing import Any

Json = dict[str, Any]


def _same(*keys: str, under: str) -> dict[str, str]:
    return {key: f"{under}.{key}" for key in keys}


_POD = ("image", "extraArgs", "env", "resources")

# For each kind, the old path of each field that only moved.
_MOVED = {
    "KubeClusterConfig": {"clusterName": "cluster.clusterName", "endpoint": "cluster.controlPlane.endpoint"},
    "DiscoveryIdentityConfig": {"clusterID": "cluster.id", "clusterSecret": "cluster.secret"},
    "KubeNetworkConfig": _same("dnsDomain", "podSubnets", "serviceSubnets", under="cluster.network"),
    "KubeletConfig": _same(
        "image", "extraArgs", "clusterDNS", "defaultRuntimeSeccompProfileEnabled", under="machine.kubelet"
    )
    | {"config": "machine.kubelet.extraConfig"},
    "KubeCredentialProviderConfig": {"configuration": "machine.kubelet.credentialProviderConfig"},
    "KubeNodeConfig": _same("nodeIP", "registerWithFQDN", "skipNodeRegistration", under="machine.kubelet")
    | {"labels": "machine.nodeLabels", "annotations": "machine.nodeAnnotations", "taints": "machine.nodeTaints"},
    "KubeAPIServerConfig": _same(*_POD, under="cluster.apiServer")
    | {"certExtraSANs": "cluster.apiServer.certSANs", "apiPort": "cluster.controlPlane.localAPIServerPort"},
    "KubeAuditPolicyConfig": {"configuration": "cluster.apiServer.auditPolicy"},
    "KubeControllerManagerConfig": _same(*_POD, under="cluster.controllerManager"),
    "KubeSchedulerConfig": _same(*_POD, "config", under="cluster.scheduler"),
    "KubeProxyConfig": _same("image", "mode", "extraArgs", under="cluster.proxy"),
    "KubeCoreDNSConfig": _same("image", under="cluster.coreDNS"),
    "KubePrismConfig": _same("port", under="machine.features.kubePrism"),
    "KubeTalosAPIAccessConfig": _same(
        "allowedRoles", "allowedKubernetesNamespaces", under="machine.features.kubernetesTalosAPIAccess"
    ),
    "KubeSpanConfig": _same(
        "enabled",
        "advertiseKubernetesNetworks",
        "allowDownPeerBypass",
        "harvestExtraEndpoints",
        "mtu",
        "filters",
        under="machine.network.kubespan",
    ),
}
# What a document says merely by being there.
_IMPLIED: dict[str, Json] = {
    # Flannel has a document of its own, and the control plane's taint is listed like any other.
    "KubeNetworkConfig": {"cluster.network.cni.name": "none"},
    "KubeNodeConfig": {"cluster.allowSchedulingOnControlPlanes": True},
    "KubeletConfig": {"machine.kubelet.disableManifestsDirectory": True},
    "KubePrismConfig": {"machine.features.kubePrism.enabled": True},
    "KubeTalosAPIAccessConfig": {"machine.features.kubernetesTalosAPIAccess.enabled": True},
}
# Where `enabled: false` goes. Without its document, each of these runs with Talos's defaults.
_DISABLED = {
    "KubeControllerManagerConfig": "machine.controlPlane.controllerManager.disabled",
    "KubeSchedulerConfig": "machine.controlPlane.scheduler.disabled",
    "KubeProxyConfig": "cluster.proxy.disabled",
    "KubeCoreDNSConfig": "cluster.coreDNS.disabled",
}


def dig(tree: Any, path: str, default: Any = None) -> Any:
    """The value at a dotted path, or `default` where it is missing or null."""
    for key in path.split("."):
        tree = tree.get(key) if isinstance(tree, dict) else None
    return default if tree is None else tree


def to_v1alpha1(documents: Iterable[Json]) -> Json:
    """Returns the main document with the others' settings in it. They must be valid, and must not conflict."""
    by_kind: dict[str, list[Json]] = {}
    for document in documents:
        by_kind.setdefault(document.get("kind", ""), []).append(document)
    main: Json = copy.deepcopy(by_kind.get("", [{}])[0])
    for kind, moved in _MOVED.items():
        for document in by_kind.get(kind, []):
            _put(main, {path: document[key] for key, path in moved.items() if document.get(key) not in (None, {})})
            _put(main, _IMPLIED.get(kind, {}))
            if kind in _DISABLED and document.get("enabled") is False:
                _put(main, {_DISABLED[kind]: True})
    for kind, convert in _CONVERTED.items():
        if kind in by_kind:
            _put(main, convert(by_kind[kind], main))
    return main


def _put(main: Json, values: Json) -> None:
    for path, value in values.items():
        *parents, last = path.split(".")
        tree = main
        for key in parents:
            tree[key] = tree.get(key) or {}
            tree = tree[key]
        if value is None:
            tree.pop(last, None)
        else:
            tree[last] = copy.deepcopy(value)


def _base64(pem: str) -> str:
    return base64.b64encode(pem.encode()).decode()


def _pair(document: Json) -> Json:
    return {"crt": _base64(dig(document, "issuingCA.cert", "")), "key": _base64(dig(document, "issuingCA.key", ""))}


def _kubernetes_authorities(found: list[Json], _: Json) -> Json:
    """A worker has only accepted CAs. Talos ignores a `cluster.acceptedCAs` that was left beside the document."""
    issuing = [_pair(found[0])] if found[0].get("issuingCA") else []
    authorities = [*issuing, *({"crt": _base64(pem)} for pem in dig(found[0], "acceptedCAs", []))]
    return {"cluster.ca": next(iter(authorities), None), "cluster.acceptedCAs": authorities[1:] or None}


def _install(found: list[Json], _: Json) -> Json:
    """The disk's selector has no old form."""
    return {
        "machine.install.image": dig(found[0], "installer.image"),
        "machine.install.wipe": dig(found[0], "provisioning.wipe", True),
        "machine.install.grubUseUKICmdline": True,
    }


def _discovery(found: list[Json], _: Json) -> Json:
    registries = {"kubernetes": {"disabled": True}, "service": {"endpoint": found[0].get("endpoint")}}
    return {"cluster.discovery": {"enabled": True, "registries": registries}}


def _flannel(_: list[Json], main: Json) -> Json:
    return {"cluster.network.cni.name": "flannel"} if dig(main, "cluster.network") else {}


def _inline_manifests(found: list[Json], main: Json) -> Json:
    manifests = [{"name": each["name"], "contents": each.get("manifest", "")} for each in found]
    return {"cluster.inlineManifests": [*manifests, *dig(main, "cluster.inlineManifests", [])]}


def _appended(path: str, key: str) -> Callable[[list[Json], Json], Json]:
    return lambda found, main: {path: [*(each[key] for each in found), *dig(main, path, [])]}


def _merged(path: str, key: str) -> Callable[[list[Json], Json], Json]:
    return lambda found, main: {path: dig(main, path, {}) | dig(found[0], key, {})}


def _listed(path: str, *keys: str) -> Callable[[list[Json], Json], Json]:
    return lambda found, _: {path: [{key: each[key] for key in keys if key in each} for each in found]}


_CONVERTED: dict[str, Callable[[list[Json], Json], Json]] = {
    "KubeAPIServerCAConfig": _kubernetes_authorities,
    "KubeAggregatorCAConfig": lambda found, _: {"cluster.aggregatorCA": _pair(found[0])},
    "KubeServiceAccountConfig": lambda found, _: {
        "cluster.serviceAccount.key": _base64(dig(found[0], "issuer.privateKey", ""))
    },
    "KubeAdmissionControlConfig": _listed("cluster.apiServer.admissionControl", "name", "configuration"),
    "KubeAuthorizerConfig": _listed("cluster.apiServer.authorizationConfig", "type", "name", "webhook"),
    "KubeFlannelCNIConfig": _flannel,
    "KubeInlineManifestConfig": _inline_manifests,
    "KubeExternalManifestConfig": _appended("cluster.extraManifests", "url"),
    "KubeStaticPodConfig": _appended("machine.pods", "pod"),
    "DiscoveryServiceConfig": _discovery,
    "UnattendedInstallConfig": _install,
    "EnvironmentConfig": _merged("machine.env", "variables"),
    "SysctlConfig": _merged("machine.sysctls", "params"),
}

FOLDED_KINDS = frozenset({*_MOVED, *_CONVERTED})
