"""`talosctl health`: the node checks the cluster over the network, one condition after another."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

import yaml
from grpclib.const import Status
from grpclib.exceptions import GRPCError

from lab.kubernetes.client import Client
from lab.kubernetes.credentials import endpoint_admin
from lab.kubernetes.node_rules import is_ready
from lab.talos.api import forwarding, protos
from lab.talos.api.calls import Call
from lab.talos.config import STATIC_PODS, Json, dig
from lab.talos.etcd.client import Etcd
from lab.talos.resources.catalog import BY_KIND


@dataclass(frozen=True)
class _Cluster:
    """Each check returns what is wrong."""

    call: Call
    kubernetes: Client
    control_planes: list[str]
    nodes: list[str]

    async def etcd(self) -> list[str]:
        return await self._unhealthy(self.control_planes, "etcd")

    async def etcd_members(self) -> list[str]:
        with Etcd.local(self.call.system) as etcd:
            await etcd.members()
        members = sorted(member.address for member in self.call.system.disk.ephemeral.etcd.members)
        known = [member.addresses for member in self.call.system.members if member.address in self.control_planes]
        strangers = set(members).difference(self.control_planes, *known)
        return [f"etcd member ips {members} are not subset of control plane node ips"] if strangers else []

    async def kubelet(self) -> list[str]:
        return await self._unhealthy(self.nodes, "kubelet")

    async def booted(self) -> list[str]:
        stages = {node: (await self._spec(node, "MachineStatus", "machine"))["stage"] for node in self.nodes}
        return [f"{node} is {stage}, not running" for node, stage in stages.items() if stage != "running"]

    async def reported(self) -> list[str]:
        found = {_address(node) for node in await self._nodes()}
        missing = [f"can't find expected node with IPs [{each}]" for each in set(self.nodes) - found]
        return missing + [f"unexpected nodes with IPs [{each}]" for each in found - set(self.nodes)]

    async def components(self) -> list[str]:
        ready = {
            (pod["metadata"]["labels"]["k8s-app"], pod["status"].get("hostIP")) for pod in await self._ready_pods()
        }
        return [
            f"{name} is not ready on {node}"
            for name in STATIC_PODS
            for node in self.control_planes
            if (name, node) not in ready
        ]

    async def ready(self) -> list[str]:
        names = [node["metadata"]["name"] for node in await self._nodes() if not is_ready(node)]
        return [f"some nodes are not ready: [{' '.join(names)}]"] if names else []

    async def dns(self) -> list[str]:
        running = any(pod["metadata"]["labels"]["k8s-app"] == "kube-dns" for pod in await self._ready_pods())
        disabled = self.call.system.config.get("cluster.coreDNS.disabled")
        return [] if running or disabled else ['no ready pods found for namespace "kube-system"']

    async def schedulable(self) -> list[str]:
        names = [node["metadata"]["name"] for node in await self._nodes() if dig(node, "spec.unschedulable")]
        return [f"some nodes are not schedulable: [{' '.join(names)}]"] if names else []

    async def _nodes(self) -> list[Json]:
        return list((await self.kubernetes.get("/api/v1/nodes"))["items"])

    async def _ready_pods(self) -> list[Json]:
        pods = await self.kubernetes.get("/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app")
        return [pod for pod in pods["items"] if is_ready(pod)]

    async def _unhealthy(self, nodes: list[str], service: str) -> list[str]:
        states = {node: await self._spec(node, "Service", service) for node in nodes}
        return [f"{node}: service is not healthy: {service}" for node, state in states.items() if not state["healthy"]]

    async def _spec(self, node: str, kind: str, name: str) -> Json:
        query = {"namespace": BY_KIND[kind].namespace, "type": BY_KIND[kind].type, "id": name}
        request = protos.encode("cosi.resource.GetRequest", query)
        replies = forwarding.to_one(self.call.system, node, "/cosi.resource.State/Get", [request], self.call.roles)
        reply = protos.decode("cosi.resource.GetResponse", b"".join([each async for each in replies]))
        return dict(yaml.safe_load(reply.resource.spec.yaml_spec))


_CHECKS: dict[str, Callable[[_Cluster], Awaitable[list[str]]]] = {
    "etcd to be healthy": _Cluster.etcd,
    "etcd members to be control plane nodes": _Cluster.etcd_members,
    "kubelet to be healthy": _Cluster.kubelet,
    "all nodes to finish boot sequence": _Cluster.booted,
    "all k8s nodes to report": _Cluster.reported,
    "all control plane components to be ready": _Cluster.components,
    "all k8s nodes to report ready": _Cluster.ready,
    "coredns to report ready": _Cluster.dns,
    "all k8s nodes to report schedulable": _Cluster.schedulable,
}


async def check(call: Call) -> AsyncIterator[Json]:
    call.require_control_plane("health check")
    system, given = call.system, call.request.cluster_info
    control_planes, nodes = list(given.control_plane_nodes), [*given.control_plane_nodes, *given.worker_nodes]
    if not nodes:
        control_planes = [member.address for member in system.members if member.role == "controlplane"]
        nodes = [member.address for member in system.members]
    yield {"message": f"discovered nodes: {nodes}".replace("'", '"').replace(",", "")}
    clock = asyncio.get_running_loop().time
    deadline = clock() + call.request.wait_timeout.seconds
    with endpoint_admin(system, given.force_endpoint) as kubernetes:
        cluster = _Cluster(call, kubernetes, control_planes, nodes)
        for name, condition in _CHECKS.items():
            shown = ""
            while problem := await _problem(condition(cluster), deadline):
                if shown != (shown := problem):
                    yield {"message": f"waiting for {name}: {problem}"}
                if clock() >= deadline:
                    raise GRPCError(Status.DEADLINE_EXCEEDED, "context deadline exceeded")
                await asyncio.sleep(1)
            yield {"message": f"waiting for {name}: OK"}


async def _problem(condition: Awaitable[list[str]], deadline: float) -> str:
    try:
        async with asyncio.timeout_at(deadline):
            return "; ".join(await condition)
    except GRPCError as error:
        return forwarding.describe(error)
    except OSError as error:
        return str(error) or "context deadline exceeded"


def _address(node: Json) -> str:
    return next((each["address"] for each in dig(node, "status.addresses", []) if each["type"] == "InternalIP"), "")
