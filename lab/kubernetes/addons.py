"""Placeholders for the manifests that Talos ships, with the names and tolerations that decide where pods go."""

import base64
import ipaddress

from lab.talos.config import Json, MachineConfig

CNI_FOLDER = "/etc/cni/net.d"
_RBAC = "rbac.authorization.k8s.io"
_JOINERS = "system:bootstrappers:nodes"


def built_in(config: MachineConfig) -> dict[str, list[Json]]:
    approvals = "system:certificates.k8s.io:certificatesigningrequests"
    endpoints = {
        "apiGroups": ["discovery.k8s.io"],
        "resources": ["endpointslices"],
        "verbs": ["get", "list", "watch"],
    }
    manifests = {
        "00-kubelet-bootstrapping-token": [_join_token(config.get("cluster.token"))],
        "01-csr-node-bootstrap": [_binding("system-bootstrap-node-bootstrapper", "system:node-bootstrapper", _JOINERS)],
        "01-csr-approver-role-binding": [
            _binding("system-bootstrap-approve-node-client-csr", f"{approvals}:nodeclient", _JOINERS)
        ],
        "11-talos-node-rbac-template": [
            _object(f"{_RBAC}/v1", "ClusterRole", "system:talos-nodes", namespaced=False, rules=[endpoints]),
            _binding("system:talos-nodes", "system:talos-nodes", "system:nodes"),
        ],
    }
    # The lab fetches no URL, so it takes on trust that a custom CNI's would bring one.
    if config.cni != "none":
        manifests[f"05-{config.cni}"] = [_daemon_set(f"kube-{config.cni}", config.cni, config.cni, CNI_FOLDER)]
    if not config.get("cluster.proxy.disabled"):
        image = config.get("cluster.proxy.image", "kube-proxy")
        manifests["10-kube-proxy"] = [_daemon_set("kube-proxy", "kube-proxy", image, "/lib/modules")]
    if not config.get("cluster.coreDNS.disabled"):
        manifests["11-core-dns"] = [_dns(config.get("cluster.coreDNS.image", "coredns"))]
        subnets = [ipaddress.ip_network(subnet, strict=False) for subnet in config.service_subnets]
        addresses = [str(subnet[10]) for subnet in sorted(subnets, key=lambda subnet: subnet.version)]
        service = {
            "clusterIP": addresses[0],
            "clusterIPs": addresses,
            "ipFamilyPolicy": "RequireDualStack" if len(addresses) > 1 else "SingleStack",
            "selector": {"k8s-app": "kube-dns"},
            "ports": [{"port": 53, "protocol": "UDP"}],
        }
        manifests["11-core-dns-svc"] = [_object("v1", "Service", "kube-dns", spec=service)]
    return manifests


def _object(version: str, kind: str, name: str, *, namespaced: bool = True, **fields: object) -> Json:
    metadata = {"name": name, **({"namespace": "kube-system"} if namespaced else {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def _join_token(token: str) -> Json:
    name, _, secret = token.partition(".")
    fields = {
        "token-id": name,
        "token-secret": secret,
        "usage-bootstrap-authentication": "true",
        "auth-extra-groups": _JOINERS,
    }
    data = {key: base64.b64encode(value.encode()).decode() for key, value in fields.items()}
    return _object("v1", "Secret", f"bootstrap-token-{name}", type="bootstrap.kubernetes.io/token", data=data)


def _binding(name: str, role: str, group: str) -> Json:
    return _object(
        f"{_RBAC}/v1",
        "ClusterRoleBinding",
        name,
        namespaced=False,
        roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": role},
        subjects=[{"apiGroup": _RBAC, "kind": "Group", "name": group}],
    )


def _workload(app: str, pod: Json) -> Json:
    labels = {"k8s-app": app}
    return {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}


def _daemon_set(name: str, app: str, image: str, host_folder: str) -> Json:
    pod = {
        "hostNetwork": True,
        "containers": [{"name": name, "image": image}],
        "tolerations": [{"operator": "Exists", "effect": effect} for effect in ("NoSchedule", "NoExecute")],
        "volumes": [{"name": "host", "hostPath": {"path": host_folder}}],
    }
    return _object("apps/v1", "DaemonSet", name, spec=_workload(app, pod))


def _dns(image: str) -> Json:
    tolerated = ("node-role.kubernetes.io/control-plane", "node.cloudprovider.kubernetes.io/uninitialized")
    pod = {
        "containers": [{"name": "coredns", "image": image}],
        "tolerations": [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in tolerated],
    }
    return _object("apps/v1", "Deployment", "coredns", spec={"replicas": 2, **_workload("kube-dns", pod)})
