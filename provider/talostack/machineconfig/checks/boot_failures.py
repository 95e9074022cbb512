"""Finds settings that talosctl and the node accept, but that stop the boot, a service or the updates of a Node."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from talostack.machineconfig import labels
from talostack.machineconfig.checks.flaws import Flaw
from talostack.machineconfig.config import POD_SECURITY_EXEMPTIONS, MachineConfig
from talostack.spec.documents import dig

_CRI_SETTINGS, _MANIFESTS = "/etc/cri/conf.d/20-customization.part", "/etc/kubernetes/manifests"
# The flags that every supported Talos sets itself, and that extraArgs may not override.
_TALOS_SETS = {
    "machine.kubelet": "bootstrap-kubeconfig kubeconfig container-runtime container-runtime-endpoint config cert-dir",
    "cluster.etcd": (
        "name auto-tls peer-auto-tls data-dir listen-peer-urls listen-client-urls client-cert-auth cert-file key-file "
        "trusted-ca-file peer-client-cert-auth peer-cert-file peer-key-file peer-trusted-ca-file"
    ),
    "cluster.apiServer": (
        "etcd-servers client-ca-file requestheader-client-ca-file proxy-client-cert-file proxy-client-key-file "
        "encryption-provider-config etcd-cafile etcd-certfile etcd-keyfile kubelet-client-certificate "
        "kubelet-client-key service-account-key-file service-account-signing-key-file tls-cert-file "
        "tls-private-key-file authorization-config"
    ),
    "cluster.controllerManager": (
        "cluster-signing-cert-file cluster-signing-key-file authentication-kubeconfig authorization-kubeconfig "
        "root-ca-file service-account-private-key-file kubeconfig"
    ),
    "cluster.scheduler": "authentication-kubeconfig authorization-kubeconfig config",
}
_SERVER = ("cluster", "apiServer")
_MODES = ("enforce", "audit", "warn")
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_NAMES = {"namespaces": _LABEL, "runtimeClasses": r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "usernames": r".+"}
_CONSEQUENCE = "and the API server would not start"


def denied_to_workers(config: MachineConfig) -> str | None:
    """Returns a label or taint for which Kubernetes would reject every update that Talos makes to a worker's Node."""
    own = config.get("machine.nodeLabels") or {}
    if restricted := sorted(own.keys() - labels.self_assignable(own).keys()):
        return f"the label {restricted[0]}"
    return config.path_of("machine.nodeTaints") if config.get("machine.nodeTaints") else None


def causes(config: MachineConfig) -> Iterator[str]:
    for file in config.get("machine.files") or ():
        path, operation = str(file.get("path") or ""), file.get("op")
        is_exception = path == _CRI_SETTINGS or posixpath.dirname(path) == _MANIFESTS
        if operation not in ("create", "overwrite", "append"):
            yield "a file's op is not create, overwrite or append, and the node would not finish booting"
        elif operation == "create" and not (path.lstrip("/").startswith("var/") or is_exception):
            yield f"Talos creates files only under /var, and with {path} the node would not finish booting"
    for part, flags in _TALOS_SETS.items():
        given, path = config.get(f"{part}.extraArgs") or {}, config.path_of(f"{part}.extraArgs")
        if part.startswith("machine.") or not config.is_worker:
            for flag in (flag for flag in flags.split() if flag in given):
                yield f"Talos sets {flag} itself, and with it in {path} that service would not start"


def api_server_flaws(config: MachineConfig) -> Iterator[Flaw]:
    """Yields the mistakes in a control plane's PodSecurity settings and audit policy, which Talos does not validate."""
    flags = config.get("cluster.apiServer.extraArgs") or {}
    is_unread = "admission-control-config-file" in flags or "PodSecurity" in flags.get("disable-admission-plugins", "")
    if not is_unread and (settings := config.pod_security):
        for key, fix in _pod_security_mistakes(settings):
            place = (*_SERVER, "admissionControl", "configuration", *key.split("."))
            yield Flaw(f"PodSecurity's {key} is not valid, {_CONSEQUENCE}", fix, (place,))
    if "audit-policy-file" not in flags and (policy := config.get("cluster.apiServer.auditPolicy")):
        for fix in _audit_mistakes(policy):
            yield Flaw(f"the audit policy is not valid, {_CONSEQUENCE}", fix, ((*_SERVER, "auditPolicy"),))


def _pod_security_mistakes(settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if not str(settings.get("apiVersion")).startswith("pod-security.admission.config.k8s.io/v1"):
        yield "apiVersion", "Write pod-security.admission.config.k8s.io/v1"
    if settings.get("kind") != "PodSecurityConfiguration":
        yield "kind", "Write PodSecurityConfiguration"
    for key in sorted(settings.keys() - {"apiVersion", "kind", "defaults", "exemptions"}):
        yield key, "Put it under defaults or exemptions"
    defaults, exemptions = settings.get("defaults"), settings.get("exemptions")
    if not _has_only(defaults, *_MODES, *(f"{mode}-version" for mode in _MODES)):
        yield "defaults", "Give only enforce, audit and warn, and keys such as enforce-version"
    for mode in _MODES:
        if dig(defaults, mode) not in (None, "", "privileged", "baseline", "restricted"):
            yield f"defaults.{mode}", "Use privileged, baseline or restricted"
        if not re.fullmatch(r"latest|v1\.(0|[1-9]\d*)", str(dig(defaults, f"{mode}-version") or "latest")):
            yield f"defaults.{mode}-version", "Use latest, or write it like v1.32"
    if not _has_only(exemptions, *POD_SECURITY_EXEMPTIONS):
        yield "exemptions", "Give only namespaces, runtimeClasses and usernames"
    for key in POD_SECURITY_EXEMPTIONS:
        names = dig(exemptions, key) or []
        if not (isinstance(names, list) and all(re.fullmatch(_NAMES[key], str(name)) for name in names)):
            yield f"exemptions.{key}", "Give a list, with each name in full"


def _has_only(section: Any, *keys: str) -> bool:
    return section is None or (isinstance(section, dict) and section.keys() <= set(keys))


def _audit_mistakes(policy: dict[str, Any]) -> Iterator[str]:
    rules = policy.get("rules")
    if (policy.get("apiVersion"), policy.get("kind")) != ("audit.k8s.io/v1", "Policy") or not rules:
        yield "A patch replaces it whole, so give `apiVersion: audit.k8s.io/v1`, `kind: Policy` and its rules"
    elif not all(dig(rule, "level") in ("None", "Metadata", "Request", "RequestResponse") for rule in rules):
        yield "Give each rule the level None, Metadata, Request or RequestResponse"
