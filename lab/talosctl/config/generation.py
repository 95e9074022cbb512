"""The configs of contracts 1.13 and 1.14, made from the one that the real talosctl generates for 1.12.

Under a contract up to 1.12, the newer clients generate what 1.12.6 does.
"""

import base64
import json
from typing import Any

from lab.talos.v1alpha1 import dig
from lab.talosctl.config.documents import Json, identity, take

_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_HEALTH_PATHS = ("/livez", "/readyz", "/healthz")


def under_contract(contract: int, generated: list[Json], aescbc_key: str) -> list[Json]:
    """Takes the documents apart. `aescbc_key` is the bundle's, which 1.12 leaves out of a new config."""
    if contract <= 12:
        return generated
    main, *others = generated
    if network := take(main, "machine.network"):
        others.append(_document("KubeSpanConfig", **network["kubespan"]))
    if contract == 13:
        return [main, *others]
    is_control_plane = main["machine"]["type"] == "controlplane"
    endpoint = take(main, "cluster.controlPlane")["endpoint"]
    return [
        main,
        *_machine(main),
        *sorted(others, key=lambda document: not identity(document)[0].startswith("Registry")),
        *_every_node(main, endpoint, is_control_plane),
        *(_control_plane(main, endpoint, aescbc_key) if is_control_plane else []),
    ]


def _document(kind: str, **fields: Any) -> Json:
    return {"apiVersion": "v1alpha1", "kind": kind, **fields}


def _pem(encoded: str) -> str:
    return base64.b64decode(encoded).decode()


def _pair(authority: Json) -> Json:
    return {"cert": _pem(authority["crt"]), "key": _pem(authority["key"])}


def _machine(main: Json) -> list[Json]:
    found = []
    if take(main, "cluster.discovery")["enabled"] == "true":
        found.append(_document("DiscoveryServiceConfig", name="default", endpoint="https://discovery.talos.dev/"))
    cluster = {"clusterID": take(main, "cluster.id"), "clusterSecret": take(main, "cluster.secret")}
    found.append(_document("DiscoveryIdentityConfig", **cluster))
    if disk := (install := take(main, "machine.install")).get("disk"):
        provisioning = {"diskSelector": {"match": f"disk.dev_path == {json.dumps(disk)}"}, "wipe": False}
        installer = {"image": install.get("image")}
        found.append(_document("UnattendedInstallConfig", installer=installer, provisioning=provisioning))
    return [
        *found,
        _document("ResolverConfig", hostDNS=take(main, "machine.features.hostDNS")),
        _document("VolumeConfig", name="EPHEMERAL", mount={"secure": True}),
        _document("FilesystemTrimConfig", interval="168h"),
        _document("SecurityProfileConfig", workloadIsolation=True),
    ]


def _every_node(main: Json, endpoint: str, is_control_plane: bool) -> list[Json]:
    authority, labels = take(main, "cluster.ca"), take(main, "machine.nodeLabels")
    if is_control_plane:
        node = {"labels": {_CONTROL_PLANE: "", **labels}, "taints": {_CONTROL_PLANE: "NoSchedule"}}
        authorities: Json = {"issuingCA": _pair(authority)}
    else:
        node, authorities = {}, {"acceptedCAs": [_pem(authority["crt"])]}
    return [
        _document("KubeClusterConfig", clusterName=take(main, "cluster.clusterName"), endpoint=endpoint),
        _document("KubeNodeConfig", **node),
        _document(
            "KubeletConfig", image=take(main, "machine.kubelet")["image"], defaultRuntimeSeccompProfileEnabled=True
        ),
        _document("KubeNetworkConfig", **take(main, "cluster.network")),
        _document("KubeAPIServerCAConfig", **authorities),
        _document("KubePrismConfig", port=take(main, "machine.features.kubePrism")["port"]),
    ]


def _control_plane(main: Json, endpoint: str, aescbc_key: str) -> list[Json]:
    server = take(main, "cluster.apiServer")
    anonymous = {"conditions": [{"path": path} for path in _HEALTH_PATHS], "enabled": True}
    # Talos writes the AES-CBC key as a second secretbox key too, which cannot read what the key encrypted.
    keys = {"key2": take(main, "cluster.secretboxEncryptionSecret"), "key1": aescbc_key}
    providers = [{"secretbox": {"keys": [{"name": name, "secret": key}]}} for name, key in keys.items() if key]
    issuer = {"privateKey": _pem(take(main, "cluster.serviceAccount")["key"]), "issuerURL": endpoint}
    return [
        _document("KubeAggregatorCAConfig", issuingCA=_pair(take(main, "cluster.aggregatorCA"))),
        *(_document("KubeAdmissionControlConfig", **plugin) for plugin in server["admissionControl"]),
        _document("KubeAuditPolicyConfig", configuration=server["auditPolicy"]),
        _document("KubeAuthenticationConfig", configuration={"anonymous": anonymous, "jwt": []}),
        _document("KubeAuthorizerConfig", name="node", type="Node"),
        _document("KubeAuthorizerConfig", name="rbac", type="RBAC"),
        _document(
            "KubeEtcdEncryptionConfig", config={"resources": [{"providers": providers, "resources": ["secrets"]}]}
        ),
        _document("KubeServiceAccountConfig", issuer=issuer),
        _document("KubeAPIServerConfig", image=server["image"], certExtraSANs=dig(server, "certSANs")),
        _document("KubeControllerManagerConfig", **take(main, "cluster.controllerManager")),
        _document("KubeSchedulerConfig", **take(main, "cluster.scheduler")),
        _document("KubeProxyConfig", **take(main, "cluster.proxy")),
        _document("KubeFlannelCNIConfig", backendType="vxlan", backendPort=4789),
        _document("KubeCoreDNSConfig", enabled=True),
    ]
