"""Finds settings that talosctl and the node accept, but that stop the boot, a service or the updates of a Node."""

import posixpath
from collections.abc import Iterator

from talostack.machineconfig import labels
from talostack.machineconfig.config import MachineConfig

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


def denied_to_workers(config: MachineConfig) -> str | None:
    """Returns a label or taint for which Kubernetes would reject every update that Talos makes to a worker's Node."""
    own = config.get("machine.nodeLabels") or {}
    if restricted := sorted(own.keys() - labels.self_assignable(own).keys()):
        return f"the label {restricted[0]}"
    return "machine.nodeTaints" if config.get("machine.nodeTaints") else None


def causes(config: MachineConfig) -> Iterator[str]:
    for file in config.get("machine.files") or ():
        path, operation = str(file.get("path") or ""), file.get("op")
        creatable = (
            path.lstrip("/").startswith("var/") or path == _CRI_SETTINGS or posixpath.dirname(path) == _MANIFESTS
        )
        if operation not in ("create", "overwrite", "append"):
            yield "a file's op is not create, overwrite or append, and the node would not finish booting"
        elif operation == "create" and not creatable:
            yield f"Talos creates files only under /var, and with {path} the node would not finish booting"
    for part, flags in _TALOS_SETS.items():
        given = config.get(f"{part}.extraArgs") or {}
        if part.startswith("machine.") or not config.is_worker:
            for flag in (flag for flag in flags.split() if flag in given):
                yield f"Talos sets {flag} itself, and with it in {part}.extraArgs that service would not start"
