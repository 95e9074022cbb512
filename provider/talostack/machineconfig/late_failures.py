"""What talosctl and the node's API accept, and what then keeps the node from booting, or a service from starting."""

import posixpath
from collections.abc import Iterator

from talostack.machineconfig import machine
from talostack.machineconfig.machine import Config
from talostack.spec.documents import dig

_CRI_SETTINGS, _MANIFESTS = "/etc/cri/conf.d/20-customization.part", "/etc/kubernetes/manifests"
# The flags that every supported Talos sets itself, and lets no extraArgs replace.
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


def causes(config: Config) -> Iterator[str]:
    main = machine.main(config)
    for file in dig(main, "machine", "files") or ():
        path, operation = str(file.get("path") or ""), file.get("op")
        creatable = (
            path.lstrip("/").startswith("var/") or path == _CRI_SETTINGS or posixpath.dirname(path) == _MANIFESTS
        )
        if operation not in ("create", "overwrite", "append"):
            yield "a file's op is not create, overwrite or append, and the node would not finish booting"
        elif operation == "create" and not creatable:
            yield f"Talos creates files only under /var, and with {path} the node would not finish booting"
    for part, flags in _TALOS_SETS.items():
        given = dig(main, *part.split("."), "extraArgs") or {}
        if part.startswith("machine.") or dig(main, "machine", "type") != "worker":
            for flag in (flag for flag in flags.split() if flag in given):
                yield f"Talos sets {flag} itself, and with it in {part}.extraArgs that service would not start"
