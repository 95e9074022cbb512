"""What Talos refuses in one of the newer documents, apart from the rules that 1.12.6 has for the same setting."""

import base64
import ipaddress
import re
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

from lab.talos.v1alpha1 import dig
from lab.talosctl.config.documents import Json

Problems = Iterator[str]

DEDICATED_VOLUMES = ("ETCD", "CRI", "KUBELET", "LOG")
_REFUSED_ARGUMENTS = {
    "anonymous-auth": "KubeAuthenticationConfig",
    "authentication-config": "KubeAuthenticationConfig",
    "authorization-config": "KubeAuthorizationConfig",
    "authorization-mode": "KubeAuthorizationConfig",
    "authorization-webhook-": "KubeAuthorizationConfig",
    "oidc-": "KubeAuthenticationConfig",
}
_SUBDOMAIN = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
# What a document must have, unless it says `enabled: false`.
_REQUIRED = {
    "DiscoveryIdentityConfig": {"clusterID": "clusterID is required", "clusterSecret": "clusterSecret is required"},
    "DiscoveryServiceConfig": {"name": "name is required", "endpoint": "endpoint is required"},
    "KubeAdmissionControlConfig": {"name": "admission control plugin name is required"},
    "KubeAggregatorCAConfig": {"issuingCA": "issuing CA is not set"},
    "KubeAPIServerConfig": {"image": "kube-apiserver image cannot be empty"},
    "KubeAuthorizerConfig": {"name": "authorizer name is required", "type": "authorizer type is required"},
    "KubeClusterConfig": {"clusterName": "clusterName must be specified", "endpoint": "endpoint must be specified"},
    "KubeControllerManagerConfig": {"image": "kube-controller-manager image cannot be empty"},
    "KubeEtcdEncryptionConfig": {"config": "etcd encryption config is required"},
    "KubeExternalManifestConfig": {"name": "manifest name is required", "url": "manifest URL is required"},
    "KubeFlannelCNIConfig": {"backendType": "flannel backend type must be specified"},
    "KubeInlineManifestConfig": {"name": "manifest name is required"},
    "KubeletConfig": {"image": "kubelet image cannot be empty"},
    "KubeProxyConfig": {"image": "proxy image cannot be empty"},
    "KubeSchedulerConfig": {"image": "scheduler image cannot be empty"},
    "KubeServiceAccountConfig": {
        "issuer.privateKey": "service issuer private key is required",
        "issuer.issuerURL": "service issuer URL is required",
    },
    "KubeStaticPodConfig": {"name": "static pod name is required", "pod": "static pod spec is required"},
    "UnattendedInstallConfig": {"provisioning.diskSelector.match": "provisioning.volumeSelector.match is required"},
}


def problems(document: Json) -> list[str]:
    if document.get("enabled") is False:
        return []
    missing = [text for path, text in _REQUIRED.get(document["kind"], {}).items() if not dig(document, path)]
    return missing or [problem for rule in _RULES.get(document["kind"], ()) for problem in rule(document)]


def _arguments(document: Json) -> Problems:
    for prefix, instead in _REFUSED_ARGUMENTS.items():
        for name in document.get("extraArgs", {}):
            if name.startswith(prefix):
                yield f'kube-apiserver extra argument "{name}" is not allowed: use {instead}'


def _resources(document: Json) -> Problems:
    for amounts in document.get("resources", {}).values():
        yield from (f'unsupported pod resource "{name}"' for name in amounts if name not in ("cpu", "memory"))


def _authorizer(document: Json) -> Problems:
    if document["type"] not in ("Node", "RBAC", "Webhook"):
        yield f"authorizer type {document['type']} is not allowed, allowed types are [Node RBAC Webhook]"
    if document["type"] == "Webhook" and not document.get("webhook"):
        yield "authorizer webhook configuration is required for Webhook authorizer type"


def _is_pem(text: str, label: str) -> bool:
    blocks = re.findall(r"-----BEGIN ([A-Z0-9 ]+)-----\n[\w+/=\n]+-----END \1-----", text)
    return bool(blocks) and all(each.endswith(label) for each in blocks)


def _authorities(document: Json) -> Problems:
    if (issuing := document.get("issuingCA")) is not None:
        for key, what, label in (("cert", "certificate", "CERTIFICATE"), ("key", "key", "PRIVATE KEY")):
            if not issuing.get(key):
                yield f"issuing CA: {what} is required"
            elif not _is_pem(issuing[key], label):
                yield f"issuing CA: {what}: no PEM blocks found"
    for index, text in enumerate(document.get("acceptedCAs", [])):
        if not _is_pem(text, "CERTIFICATE"):
            yield f"accepted CA #{index}: no PEM blocks found"


def _service_account(document: Json) -> Problems:
    if not _is_pem(document["issuer"]["privateKey"], "PRIVATE KEY"):
        yield "service issuer private key is invalid: failed to parse PEM block"


def _network(document: Json) -> Problems:
    masks = {4: document.get("nodeCIDRMaskSizeIPv4", 24), 6: document.get("nodeCIDRMaskSizeIPv6", 64)}
    for family, bits in ((4, 32), (6, 128)):
        if not 1 <= masks[family] <= bits:
            yield f"nodeCIDRMaskSizeIPv{family} must be between 1 and {bits}"
    for use in ("pod", "service"):
        if problem := next(_subnets(document[f"{use}Subnets"], masks if use == "pod" else None), None):
            yield f"{use} subnets: {problem}"
    if len(document["podSubnets"]) != len(document["serviceSubnets"]):
        yield "the number of pod subnets must match the number of service subnets"


def _subnets(texts: list[str], node_masks: dict[int, int] | None) -> Problems:
    if not texts:
        yield "at least one subnet must be specified"
    if len(texts) > 2:
        yield "at most two subnets can be specified for dual-stack clusters"
    subnets = [ipaddress.ip_network(text, strict=False) for text in texts]
    for text, subnet in zip(texts, subnets, strict=True):
        length, bits = subnet.prefixlen, subnet.max_prefixlen
        if str(subnet) != text:
            yield f"invalid subnet: {text} is not a valid CIDR"
        if bits - length < 4:
            yield f"invalid subnet: /{length} is too small, it must be larger than /{length - 4}"
        if node_masks is None:
            if bits - length > 20:
                yield f"invalid subnet: {text} is too large, it must be at least /{bits - 20}"
        elif length > (mask := node_masks[subnet.version]):
            yield f"invalid subnet: {text} is smaller than the per-node pod CIDR mask size /{mask}"
        elif mask - length > 16:
            yield f"invalid subnet: {text} is too large for the per-node pod CIDR mask size /{mask}"
    if len({subnet.version for subnet in subnets}) < len(subnets):
        yield "at most one IPv4 and one IPv6 subnet can be specified for dual-stack clusters"


def _prism(document: Json) -> Problems:
    if not 0 < document["port"] < 65536:
        yield f"invalid port {document['port']}: must be in range 1-65535"


def _proxy(document: Json) -> Problems:
    if (mode := document.get("mode", "nftables")) not in ("iptables", "ipvs", "nftables"):
        yield f'invalid proxy mode "{mode}": supported modes are iptables, ipvs and nftables'


def _name(document: Json) -> Problems:
    if not _SUBDOMAIN.fullmatch(document["name"]):
        subject = "static pod" if document["kind"] == "KubeStaticPodConfig" else "manifest"
        yield f'{subject} name is invalid: domain doesn\'t match required format: "{document["name"]}"'


def _manifest_url(document: Json) -> Problems:
    if (scheme := urlsplit(document["url"]).scheme) not in ("http", "https"):
        yield f'manifest URL scheme must be http or https: "{scheme}"'


def _identity(document: Json) -> Problems:
    try:
        if (size := len(base64.b64decode(document["clusterSecret"], validate=True))) != 32:
            yield f"invalid clusterSecret: expected 32 bytes, got {size}: {document['clusterSecret']}"
    except ValueError:
        yield f"invalid clusterSecret: failed to decode from base64: {document['clusterSecret']}"


def _discovery(document: Json) -> Problems:
    if (url := urlsplit(document["endpoint"])).scheme not in ("http", "https", "grpc"):
        yield "endpoint scheme must be http://, https:// or grpc://"
    elif not url.hostname:
        yield "endpoint host is required"


def _environment(document: Json) -> Problems:
    for name in document["variables"]:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            yield f'invalid environment variable name: "{name}"'


def _resolver(document: Json) -> Problems:
    for key in ("forwardKubeDNSToHost", "resolveMemberNames"):
        if dig(document, f"hostDNS.{key}") and not dig(document, "hostDNS.enabled"):
            yield f"hostDNS.{key} cannot be enabled when hostDNS.enabled is false"
    for index, server in enumerate(document.get("nameservers", [])):
        if (protocol := server.get("protocol", "Do53")) not in ("Do53", "DoT", "DoH"):
            yield f"unsupported DNS protocol: entry {index}"
        elif (protocol == "Do53") == ("tlsServerName" in server):
            need = "empty" if protocol == "Do53" else "set"
            yield f"tlsServerName must be {need} when protocol is {protocol}: entry {index}"
        try:
            ipaddress.ip_address(server["address"])
        except ValueError:
            yield f"nameserver address must be a valid IP: entry {index}"


def _volume(document: Json) -> Problems:
    name = document.get("name")
    if document.get("mount") and name in ("STATE", "IMAGECACHE"):
        yield f'mount config is not allowed for the "{name}" volume'
    if document.get("filesystem") and name == "IMAGECACHE":
        yield f'filesystem config is not allowed for the "{name}" volume'
    if document.get("mount") and name in DEDICATED_VOLUMES and not document.get("provisioning"):
        need = "it is provisioned onto a dedicated partition"
        yield f'mount config for the "{name}" volume is only supported when {need}'


_RULES: dict[str, list[Callable[[Json], Problems]]] = {
    "DiscoveryIdentityConfig": [_identity],
    "DiscoveryServiceConfig": [_discovery],
    "EnvironmentConfig": [_environment],
    "KubeAggregatorCAConfig": [_authorities],
    "KubeAPIServerCAConfig": [_authorities],
    "KubeAPIServerConfig": [_arguments, _resources],
    "KubeAuthorizerConfig": [_authorizer],
    "KubeControllerManagerConfig": [_resources],
    "KubeExternalManifestConfig": [_name, _manifest_url],
    "KubeFlannelCNIConfig": [_resources],
    "KubeInlineManifestConfig": [_name],
    "KubeNetworkConfig": [_network],
    "KubePrismConfig": [_prism],
    "KubeProxyConfig": [_proxy, _resources],
    "KubeSchedulerConfig": [_resources],
    "KubeServiceAccountConfig": [_service_account],
    "KubeStaticPodConfig": [_name],
    "ResolverConfig": [_resolver],
    "VolumeConfig": [_volume],
}
