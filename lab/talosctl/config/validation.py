"""Validates a config as Talos 1.13 or 1.14 does, for `talosctl validate` and for the lab's nodes."""

from collections.abc import Iterator

from lab.talos.v1alpha1 import dig, to_v1alpha1
from lab.talosctl import real
from lab.talosctl.config import documents, kinds, parts, rules
from lab.talosctl.config.conflicts import conflict
from lab.talosctl.config.documents import Json
from lab.talosctl.errors import Failure, listed

# 1.12.6 has these documents' rules for the fields that they replace, and its messages name those fields.
_CHECKED_AS_OLD_FIELDS = (
    *("KubeClusterConfig", "KubeletConfig", "KubeNodeConfig", "KubeSpanConfig", "KubeTalosAPIAccessConfig"),
    "DiscoveryIdentityConfig",
)
_DEPRECATED = {
    "machine.files": "use dedicated configuration documents instead",
    "machine.baseRuntimeSpecOverrides": "use a CRIBaseRuntimeSpecConfig document instead",
}


def validate(text: bytes, minor: int, mode: str) -> list[str]:
    """Returns the warnings, or raises Failure."""
    config = parts.load(text, minor)
    whole = [parts.join(each, minor) for each in config]
    main: Json = next((documents.untyped(each) for each in whole if "kind" not in each), {})
    others = [each for each in whole if "kind" in each and parts.type_of(each["kind"], minor)]
    problems = [*_of_main(main), *_of_documents(others, main), *(_of_all(others, main, mode) if minor >= 14 else [])]
    if problems:
        raise Failure(listed(problems))
    warnings = _ask_the_real_one(config, others, minor, mode)
    if minor >= 14:
        warnings += [f".{path} is deprecated; {advice}" for path, advice in _DEPRECATED.items() if dig(main, path)]
    return warnings


def _of_main(main: Json) -> Iterator[str]:
    if dig(main, "machine.features.hostDNS.forwardKubeDNSToHost") and not dig(main, "machine.features.hostDNS.enabled"):
        need = "requires hostDNS.enabled to be true (.machine.features.hostDNS)"
        yield f"v1alpha1.Config: feature hostDNS.forwardKubeDNSToHost {need}"
    cni = dig(main, "cluster.network.cni", {})
    if dig(cni, "flannel.kubeNetworkPoliciesEnabled") and cni.get("name") in ("none", "custom"):
        yield f'v1alpha1.Config: "flannelKubeNetworkPoliciesEnabled" should not be enabled for "{cni["name"]}" CNI'


def _of_documents(others: list[Json], main: Json) -> Iterator[str]:
    for document in others:
        if found := rules.problems(document):
            yield "/".join(filter(None, documents.identity(document))) + ": " + "\n".join(found)
    yield from filter(None, (conflict(document, main) for document in others))


def _of_all(others: list[Json], main: Json, mode: str) -> Iterator[str]:
    """The rules of 1.14 that span documents."""
    by_kind = {document["kind"]: document for document in others}
    resolver = by_kind.get("ResolverConfig", {})
    host_dns = resolver["hostDNS"] if dig(resolver, "hostDNS.enabled") else dig(main, "machine.features.hostDNS", {})
    if mode == "container":
        for key, what in (("enabled", "hostDNS"), ("forwardKubeDNSToHost", "forwardKubeDNSToHost")):
            if not host_dns.get(key):
                yield f"{what} must be enabled in container mode"
    protocols = {server.get("protocol", "Do53") for server in resolver.get("nameservers", [])}
    if protocols - {"Do53"} and not host_dns.get("enabled"):
        yield "hostDNS must be enabled when using non-default DNS protocols"
    if "DiscoveryServiceConfig" in by_kind and "DiscoveryIdentityConfig" not in by_kind:
        for what, path in (("ID", "cluster.id"), ("secret", "cluster.secret")):
            if not dig(main, path):
                yield f"cluster {what} (.{path} or DiscoveryIdentityConfig) should be set when discovery is enabled"
    if dig(main, "machine.type") in ("controlplane", "init"):
        has_key = dig(main, "cluster.secretboxEncryptionSecret") or dig(main, "cluster.aescbcEncryptionSecret")
        has_kubernetes = "KubeAPIServerCAConfig" in by_kind or dig(main, "cluster.ca")
        if has_kubernetes and not has_key and "KubeEtcdEncryptionConfig" not in by_kind:
            yield "etcd encryption config is required for control plane machines running kube-apiserver"
    elif misplaced := sorted(kinds.CONTROL_PLANE_ONLY & by_kind.keys()):
        yield f"the following document kinds are only allowed on control plane machines: [{' '.join(misplaced)}]"


def _ask_the_real_one(config: list[parts.Parts], others: list[Json], minor: int, mode: str) -> list[str]:
    old = {each.identity: each.old for each in config if each.old is not None}
    if main := old.get(("", "")):
        old["", ""] = to_v1alpha1([main, *(each for each in others if each["kind"] in _CHECKED_AS_OLD_FIELDS)])
        if any(each["kind"] == "DiscoveryServiceConfig" for each in others):
            documents.put(old["", ""], "cluster.discovery.enabled", True)  # KubeSpan needs it.
    # A raw volume has the same rules for its selector, sizes and keys.
    renamed = {}
    for document in others if minor >= 14 else []:
        kind, name = identity = documents.identity(document)
        if kind == "UnattendedInstallConfig" or (kind == "VolumeConfig" and name in rules.DEDICATED_VOLUMES):
            volume = old.get(identity) or {"provisioning": {"diskSelector": document["provisioning"]["diskSelector"]}}
            provisioning = {"diskSelector": {"match": "system_disk"}, "minSize": "1B"} | dig(volume, "provisioning", {})
            raw = {"apiVersion": "v1alpha1", "kind": "RawVolumeConfig", "name": f"lab-{name.lower() or 'install'}"}
            old[identity] = volume | raw | {"provisioning": provisioning}
            renamed[f"RawVolumeConfig/{raw['name']}"] = "/".join(filter(None, identity))
    # 1.14 has its own rules for containers, and asks for no install section.
    if minor >= 14 and (mode == "container" or (mode == "metal" and not dig(main, "machine.install"))):
        mode = "cloud"
    if not old:
        return []
    try:
        _, errors = real.ask("validate", "--mode", mode, "--config", documents.dump(old.values()))
    except Failure as error:
        message = str(error)
        for stand_in, name in renamed.items():
            message = message.replace(stand_in, name)
        raise Failure(message) from None
    return [line.removeprefix("WARNING: ") for line in errors.splitlines()]
