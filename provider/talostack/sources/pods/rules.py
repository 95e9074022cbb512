"""The host cluster's objects as plain data, whose names and selectors never change, and checks against the host."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_network
from typing import Any

from talostack.plan.stored import MachineSpec
from talostack.sources.pods.stored import CLUSTER, DISK, FLAVOR, GENERATION, NODE, OWNER, POOL
from talostack.spec.addresses import covered
from talostack.spec.cluster import POD_CIDRS, ClusterSpec, pool_path
from talostack.spec.nodes import Node
from talostack.spec.problems import Path, Problem
from talostack.spec.sources.pods import ALLOW, ALLOW_FIX, PODS, Pods

Manifest = dict[str, Any]

_PORTS = {"talos": 50000, "kubelet": 10250, "kubernetes": 6443, "trustd": 50001, "etcd": 2379, "etcd-peer": 2380}
_WORKER_PORTS = ("talos", "kubelet")
_SCRATCH = ("/run", "/system", "/tmp")
_LASTING = ("/system/state", "/var", "/etc/cni", "/etc/kubernetes", "/usr/libexec/kubernetes", "/opt")
_VOLUME = "talos"
# By default pulumi-kubernetes waits for ready pods, and none is ready before etcd is bootstrapped.
_WAIT_FOR, _SKIP_AWAIT = "pulumi.com/waitFor", "pulumi.com/skipAwait"
_ENFORCE = "pod-security.kubernetes.io/enforce"
_USUAL_POD_RANGE = ip_network("10.244.0.0/16")
_OTHER_RANGES = "Give podCidrs and serviceCidrs that the host does not use, such as 10.200.0.0/16 and 10.201.0.0/16"


@dataclass(frozen=True)
class PoolObjects:
    cluster: str
    pool: str
    pods: Pods
    anti_affinity: str
    namespace: Any
    owner: Any
    """The cluster's id. pulumi-kubernetes adopts an object of the same name, unless a field's value conflicts."""

    def api_service(self) -> Manifest:
        """Returns the Service that leads to those control planes whose API server is listening."""
        return self._front(f"{self.cluster}-api", ("kubernetes", "trustd", "talos"), unready_too=False)

    def talos_service(self) -> Manifest:
        """Returns the Service that reaches Talos while no API server listens, as before the bootstrap."""
        return self._front(f"{self.cluster}-talos", ("talos",), unready_too=True)

    def disruption_budget(self) -> Manifest:
        """Returns a budget that keeps a drain of the host's nodes from breaking etcd's quorum."""
        spec = {"maxUnavailable": 1, "selector": {"matchLabels": self._labels}}
        return self._object("policy/v1", "PodDisruptionBudget", f"{self.cluster}-{self.pool}", spec=spec)

    def node_service(self, node: Node) -> Manifest:
        """Returns the Service whose address is the node's, whatever address the pod has."""
        spec = {
            "selector": self._labels_of(node),
            "ports": _service_ports(*(_PORTS if node.is_control_plane else _WORKER_PORTS)),
            "publishNotReadyAddresses": True,
        }
        return self._object("v1", "Service", node.name, {_SKIP_AWAIT: "true"}, node, spec=spec)

    def secret(self, node: Node, data: Any) -> Manifest:
        return self._object("v1", "Secret", node.name, {}, node, data=data)

    def stateful_set(self, node: Node, machine_spec: MachineSpec) -> Manifest:
        storage = {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": f"{self.pods.storage_gb}Gi"}},
            **({"storageClassName": self.pods.storage_class} if self.pods.storage_class else {}),
        }
        spec = {
            "replicas": 1,
            "serviceName": node.name,
            # With the default policy, a pod that is not ready would never be replaced by a corrected one.
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": self._labels_of(node)},
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete", "whenScaled": "Retain"},
            "volumeClaimTemplates": [{"metadata": {"name": _VOLUME}, "spec": storage}],
            "template": {
                "metadata": {"labels": self._labels_of(node), "annotations": {FLAVOR: machine_spec.flavor}},
                "spec": self._pod(node, machine_spec.image),
            },
        }
        annotations = {
            DISK: machine_spec.disk,
            GENERATION: machine_spec.generation,
            _WAIT_FOR: "jsonpath={.status.replicas}=1",
        }
        return self._object("apps/v1", "StatefulSet", node.name, annotations, node, spec=spec)

    @property
    def _labels(self) -> dict[str, str]:
        return {CLUSTER: self.cluster, POOL: self.pool}

    def _labels_of(self, node: Node) -> dict[str, str]:
        return self._labels | {NODE: node.name}

    def _object(
        self,
        version: str,
        kind: str,
        name: str,
        annotations: dict[str, str] | None = None,
        node: Node | None = None,
        **body: Any,
    ) -> Manifest:
        metadata = {
            "name": name,
            "namespace": self.namespace,
            "labels": self._labels_of(node) if node else self._labels,
            "annotations": {**(annotations or {}), OWNER: self.owner},
        }
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}

    def _front(self, name: str, ports: tuple[str, ...], *, unready_too: bool) -> Manifest:
        pods = self.pods
        spec: Manifest = {"type": pods.service_type, "selector": self._labels, "ports": _service_ports(*ports)}
        spec |= {"publishNotReadyAddresses": True} if unready_too else {}
        spec |= {"loadBalancerSourceRanges": pods.allow} if pods.is_balanced and pods.allow else {}
        waiting = {_WAIT_FOR: "jsonpath={.status.loadBalancer.ingress}"} if pods.is_balanced else {_SKIP_AWAIT: "true"}
        return self._object("v1", "Service", name, pods.service_annotations | waiting, spec=spec)

    def _pod(self, node: Node, image: str) -> Manifest:
        pods = self.pods
        container = {
            "name": "talos",
            "image": image,
            "env": [
                {"name": "PLATFORM", "value": "container"},
                {"name": "USERDATA", "valueFrom": {"secretKeyRef": {"name": node.name, "key": "USERDATA"}}},
            ],
            "resources": {"requests": {"cpu": str(pods.cpus), "memory": f"{pods.memory_gb}Gi"}},
            "securityContext": {
                "privileged": True,
                "readOnlyRootFilesystem": True,
                "seccompProfile": {"type": "Unconfined"},
            },
            "readinessProbe": {
                "tcpSocket": {"port": _PORTS["kubernetes" if node.is_control_plane else "talos"]},
                "periodSeconds": 2,
            },
            "volumeMounts": [
                *({"name": _folder(path), "mountPath": path} for path in _SCRATCH),
                *({"name": _VOLUME, "mountPath": path, "subPath": _folder(path)} for path in _LASTING),
            ],
        }
        optional = {"nodeSelector": pods.node_selector, "affinity": self._affinity()}
        return {
            "containers": [container],
            "volumes": [{"name": _folder(path), "emptyDir": {}} for path in _SCRATCH],
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 120,
            **{key: value for key, value in optional.items() if value},
        }

    def _affinity(self) -> Manifest | None:
        apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": self._labels}}
        rules = {
            "hard": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]},
            "soft": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]},
        }
        return {"podAntiAffinity": rules[self.anti_affinity]} if self.anti_affinity in rules else None


def secret_data(user_data: str) -> dict[str, str]:
    """Encodes the config twice: Talos reads its variable as base64, and a Secret's data is base64 too."""
    return {"USERDATA": base64.b64encode(base64.b64encode(user_data.encode())).decode()}


def _service_ports(*names: str) -> list[Manifest]:
    return [{"name": name, "port": _PORTS[name]} for name in names]


def _folder(path: str) -> str:
    return path.strip("/").replace("/", "-")


def pod_pools(spec: ClusterSpec) -> dict[str, Pods]:
    return {name: pool.pods for name, pool in spec.pools_of(PODS).items() if pool.pods}


def pods_path(pool: str, key: str) -> Path:
    return (*pool_path(pool), "pods", key)


def address_problems(spec: ClusterSpec, host_services: Iterable[str]) -> Iterator[Problem]:
    """Checks the cluster's ranges and proxy against `host_services`, the addresses of the host's Services."""
    proxy, found = spec.talos.proxy, list(host_services)
    for path, ranges in spec.kubernetes.ranges.items():
        if address := next((address for address in found if covered(address, ranges)), None):
            cause = f"it covers {address}, a Service of the host cluster, and Talos uses no node address in it"
            yield Problem(path, cause, _OTHER_RANGES)
    if (proxy.http or proxy.https) and (address := next((a for a in found if not covered(a, proxy.no_proxy)), None)):
        cause = f"nodes would send their calls for {address} to the proxy"
        yield Problem(("talos", "proxy", "noProxy"), cause, "Add the host cluster's service and pod ranges")


def pod_range_warnings(spec: ClusterSpec) -> Iterator[Problem]:
    """Warns of the usual pod range, because the host does not report its own."""
    if any(ip_network(text).overlaps(_USUAL_POD_RANGE) for text in spec.kubernetes.pod_cidrs if "." in text):
        cause = f"many hosts give their pods {_USUAL_POD_RANGE} too, and there etcd's members would refuse each other"
        yield Problem(POD_CIDRS, cause, _OTHER_RANGES, warning=True)


def opening_problems(spec: ClusterSpec, in_force: Sequence[str]) -> Iterator[Problem]:
    """Refuses to drop `in_force`, the allowlist that the load balancers have now."""
    if in_force and (pods := spec.control_plane.pods) and not pods.allow:
        cause = f"without it the load balancers, which admit only {', '.join(in_force)}, would be open to all"
        yield Problem(ALLOW, cause, ALLOW_FIX)


def admission_problems(pool: str, namespace: str, labels: Mapping[str, str]) -> Iterator[Problem]:
    if (level := labels.get(_ENFORCE)) != "privileged":
        policy = f"enforces the {level} level" if level else "follows the host's default Pod Security level"
        fix = f"Run `kubectl label --overwrite namespace {namespace} {_ENFORCE}=privileged`"
        cause = f"Talos needs privileged pods, and {namespace} {policy}"
        yield Problem(pods_path(pool, "namespace"), cause, fix, warning=not level)
