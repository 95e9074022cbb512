"""Nodes as pods of a host cluster: for each a Service, a Secret and a StatefulSet of one."""

import asyncio
import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi import Output, ResourceOptions
from pulumi.output import UNKNOWN

from talostack.errors import TalostackError
from talostack.machineconfig.network import ClusterNetwork
from talostack.nodes import restart
from talostack.plan.node_plan import NodePlan
from talostack.plan.observed import ObservedCluster
from talostack.plan.stored import MachineSpec
from talostack.resources.kubernetes_plugin import PLUGIN_VERSION, type_token
from talostack.resources.values import created, hidden, known, maybe
from talostack.sources.interface import Guards, Placement, Review, Server, Source
from talostack.sources.pods import rules, stored
from talostack.sources.pods.rules import Manifest, PoolObjects, pod_pools, pods_path
from talostack.sources.pods.stored import DISK, FLAVOR, GENERATION
from talostack.spec.addresses import https_url
from talostack.spec.children import Child
from talostack.spec.cluster import CONTROL_PLANE
from talostack.spec.documents import dig
from talostack.spec.nodes import Node, NodeAddresses
from talostack.spec.problems import Problem, Refused, format_path
from talostack.spec.sources.pods import PODS

_REBUILD_PATHS = {
    key: f"metadata.annotations[{json.dumps(annotation)}]"
    for key, annotation in (("disk", DISK), ("generation", GENERATION))
}
# With an index, the plugin does not copy the API server's defaults into the inputs that it saves.
_FIRST_BOOT = ["spec.volumeClaimTemplates[0]"]
_ALLOWLIST = "loadBalancerSourceRanges"
_FORCE = "pulumi.com/patchForce"


class HostObject(pulumi.CustomResource):
    kind: Output[str]
    metadata: Output[Any]
    spec: Output[Any]
    status: Output[Any]

    def __init__(self, name: str, manifest: Manifest, options: ResourceOptions) -> None:
        token = type_token(manifest["apiVersion"], manifest["kind"])
        given = {} if options.id else manifest
        outputs = dict.fromkeys(("kind", "metadata", "spec", "status"))
        super().__init__(token, name, outputs | given, options.merge(ResourceOptions(version=PLUGIN_VERSION)))

    @classmethod
    def read(cls, name: str, version: str, kind: str, reference: str, parent: pulumi.Resource) -> "HostObject":
        """Reads an existing object. Pulumi ends the run if it does not exist, or if the host is unreachable."""
        return cls(name, {"apiVersion": version, "kind": kind}, ResourceOptions(parent=parent, id=reference))

    async def live(self, section: Output[Any]) -> dict[str, Any] | None:
        """Returns a section of the object, or None before it exists, when a dry run would invent addresses."""
        if not await known(self.id):
            return None
        found: dict[str, Any] | None = await known(section)
        return found


@dataclass(repr=False)
class Pods(Source):
    kind = PODS
    _objects: dict[str, PoolObjects] = field(default_factory=dict)
    _services: dict[str, HostObject] = field(default_factory=dict)
    _endpoints: list[str | None] = field(default_factory=list)
    _options: ResourceOptions = field(default_factory=ResourceOptions)
    _warnings: list[Problem] = field(default_factory=list)
    _allowed: list[str] = field(default_factory=list)
    _unsaved: set[str] = field(default_factory=set)
    """In a recovery, the running nodes that the state lacks."""

    @property
    def _first_pool(self) -> str:
        return next(iter(pod_pools(self.spec)))

    @property
    def _namespace(self) -> str | None:
        is_known = self.declaration.trusts(pods_path(self._first_pool, "namespace"))
        return pod_pools(self.spec)[self._first_pool].namespace if is_known else None

    def saved_machines(self, cluster_id: str) -> dict[str, str]:
        return {
            node: dig(each.outputs, "metadata", "annotations", GENERATION) or ""
            for name, each in self.saved.of_type(":StatefulSet").items()
            if cluster_id in str(each.outputs.get("metadata")) and (node := Child.SERVER.owner(name))
        }

    async def check(self) -> list[Problem]:
        api = HostObject.read(f"{self.spec.name}-host", "v1", "Service", "default/kubernetes", self.parent)
        return list(rules.address_problems(self.spec, filter(None, [await _cluster_ip(api)])))

    def fixed_settings(self) -> dict[str, str | None]:
        """Returns the namespace and the Service type. Changing either would give the nodes or APIs new addresses."""
        pool = self._first_pool
        settings = {"namespace": self._namespace, "serviceType": pod_pools(self.spec)[pool].service_type}
        return {format_path(pods_path(pool, key)): value for key, value in settings.items() if value}

    async def place(self, options: ResourceOptions, cluster_id: str | None) -> Placement:
        self._options, spec = options, self.spec
        if not await _may_create_objects(options):
            await self._inspect_host()
        namespace, owner = maybe(self._namespace), maybe(cluster_id)
        self._objects = {
            name: PoolObjects(spec.cluster_name, name, pods, spec.pools[name].anti_affinity, namespace, owner)
            for name, pods in pod_pools(spec).items()
        }
        self._declare_services(self.nodes)
        network, self._endpoints = await self._front() if CONTROL_PLANE in self._objects else (ClusterNetwork(""), [])
        return Placement(network, await self._addresses(self.nodes), endpoints=self._endpoints)

    async def place_added(self, added: Sequence[Node]) -> Placement:
        self._declare_services(added)
        return Placement(None, await self._addresses(added))

    def _declare_services(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            service = self._objects[node.pool_name].node_service(node)
            self._services[node.name] = self._declare(Child.SERVICE.of(node.name), service)

    async def _addresses(self, nodes: Sequence[Node]) -> dict[str, NodeAddresses]:
        await created(*(service.id for service in self._services.values()))
        return {
            node.name: NodeAddresses(
                await _cluster_ip(self._services[node.name]), self._endpoints if node.is_control_plane else ()
            )
            for node in nodes
        }

    async def _inspect_host(self) -> None:
        name, classes = self.spec.name, {pods.storage_class for pods in pod_pools(self.spec).values()}
        for each in sorted(filter(None, classes)):
            read = HostObject.read(f"{name}-class-{each}", "storage.k8s.io/v1", "StorageClass", each, self.parent)
            await created(read.id)
        if self._namespace:
            namespace = HostObject.read(f"{name}-namespace", "v1", "Namespace", self._namespace, self.parent)
            if metadata := await namespace.live(namespace.metadata):
                found = rules.admission_problems(self._first_pool, self._namespace, metadata.get("labels", {}))
                self._warnings = list(found)
        if refusals := [self.declaration.as_written(each) for each in self._warnings if not each.warning]:
            raise Refused(refusals)

    async def _front(self) -> tuple[ClusterNetwork | None, list[str | None]]:
        """Declares the control planes' shared objects. Returns the network, and the load balancers' addresses."""
        objects, name = self._objects[CONTROL_PLANE], self.spec.name
        budget = self._declare(f"{name}-budget", objects.disruption_budget())
        # A Service without a list admits anyone, so one that has a list keeps it until the review has refused that.
        kept = ResourceOptions(ignore_changes=None if objects.pods.allow else [f"spec.{_ALLOWLIST}"])
        api = self._declare(f"{name}-api", objects.api_service(), kept)
        balanced = (
            [api, self._declare(f"{name}-talos", objects.talos_service(), kept)] if objects.pods.is_balanced else []
        )
        await created(budget.id, api.id, *(service.id for service in balanced))
        self._allowed = dig(await api.live(api.spec), _ALLOWLIST) or []
        inner, endpoints = await _cluster_ip(api), [await _balancer_address(service) for service in balanced]
        if inner is None or None in endpoints:
            return None, endpoints
        return ClusterNetwork(https_url(inner), next(iter(endpoints), None), announces=False), endpoints

    def machine_spec(self, node: Node) -> MachineSpec:
        pods = pod_pools(self.spec)[node.pool_name]
        return MachineSpec(
            flavor=stored.flavor_spec(pods, node.pool.anti_affinity),
            disk=stored.disk_spec(pods),
            generation=str(node.override.generation),
            source=PODS,
            image=f"{pods.image}:{self.boots[node.pool_name].version}",
        )

    async def probe(self, live: ObservedCluster) -> ObservedCluster:
        """Refuses a recovery that would change a pod. It applies the objects again, as an import gives no inputs."""
        for node in self.nodes if self.is_recovering else ():
            record = seen.record if (seen := live.nodes.get(node.name)) else None
            if record and node.name in live.machines and node.name not in self.recovered_machines():
                if record.machine_spec != self.machine_spec(node):
                    raise TalostackError(
                        f"The pod of {node.name} is not as declared. Nothing was changed. "
                        "Recover with the declaration of the last update."
                    )
                self._unsaved.add(node.name)
        return live

    def recovered_machines(self) -> set[str]:
        return self._unsaved | {node.name for node in self.nodes if Child.SERVER.of(node.name) in self.saved.children}

    async def review(self, review: Review) -> list[Problem]:
        addresses = await asyncio.gather(*map(_cluster_ip, self._services.values()))
        warnings = [*self._warnings, *rules.pod_range_warnings(self.spec)] if review.is_new_cluster else []
        opening = rules.opening_problems(self.spec, self._allowed)
        return [*rules.address_problems(self.spec, filter(None, addresses)), *opening, *warnings]

    async def server(self, node: Node, plan: NodePlan, user_data: str | None, guards: Guards) -> Server:
        objects = self._objects[node.pool_name]
        # Talos reads the Secret only on a new volume: when a node joins, is rebuilt, or was deleted by hand.
        may_read_config = plan.joins or plan.rebuilds or plan.unreachable
        secret = self._declare(
            f"{node.name}-config",
            objects.secret(node, hidden(rules.secret_data(user_data) if user_data else None)),
            ResourceOptions(ignore_changes=None if may_read_config else ["data"], additional_secret_outputs=["data"]),
        )
        await created(secret.id, secret.kind)

        drained_at: list[Any] = []
        boot_marks: list[str] = []

        async def before_update(args: pulumi.ResourceHookArgs) -> None:
            if dig(args.old_inputs, "spec", "template") != dig(args.new_inputs, "spec", "template"):
                await guards.before_restart(node.name)
                with contextlib.suppress(TalostackError):  # A pod whose image failed has none.
                    boot_marks.append(await asyncio.to_thread(restart.boot_mark, *guards.reach(node.name)))
                drained_at.append(dig(args.old_outputs, "metadata", "generation"))

        # This also applies if the record shows no change, so that going back from a failed image repairs the pod.
        frozen = [] if plan.disrupts else ["spec.template"]
        frozen += [path for key, path in _REBUILD_PATHS.items() if key not in plan.server_changes]
        hooks = None
        if plan.disrupts:
            hooks = pulumi.ResourceHookBinding(before_update=[pulumi.ResourceHook(f"{node.name}-drain", before_update)])
        pod = self._declare(
            Child.SERVER.of(node.name),
            objects.stateful_set(node, self.machine_spec(node)),
            ResourceOptions(
                depends_on=[self._services[node.name], secret],
                ignore_changes=_FIRST_BOOT + frozen,
                replace_on_changes=list(_REBUILD_PATHS.values()),
                delete_before_replace=True,
                hooks=hooks,
            ),
        )
        await created(pod.id, pod.kind)
        metadata, spec = await pod.live(pod.metadata), await pod.live(pod.spec)
        if drained_at and drained_at != [dig(metadata, "generation")]:
            # The host replaces the pod only after the update has returned.
            await asyncio.to_thread(restart.wait_for_new_boot, *guards.reach(node.name), next(iter(boot_marks), None))
        uid = dig(metadata, "uid")
        server: pulumi.Output[Any] = pod.metadata.apply(lambda _: uid or UNKNOWN)
        return Server(server, _machine_spec_of(metadata, spec) if uid and metadata and spec else None)

    def _declare(self, name: str, manifest: Manifest, options: ResourceOptions | None = None) -> HostObject:
        saved, metadata = self.saved.children.get(name), manifest["metadata"]
        # The fields of a recovered object still belong to the copy of the state that created it.
        if dig(saved.outputs, "metadata", "annotations", _FORCE) if saved else metadata["name"] in self._unsaved:
            metadata["annotations"][_FORCE] = "true"
        return HostObject(name, manifest, ResourceOptions.merge(self._options, options))


async def _may_create_objects(options: ResourceOptions) -> bool:
    """Returns whether the program may create the namespace or a storage class, which a preview could not read."""
    dependencies = options.depends_on if isinstance(options.depends_on, list) else []
    urns = [await known(each.urn) or "" for each in dependencies if isinstance(each, pulumi.Resource)]
    return any(urn.split("::")[2].rpartition("$")[2].startswith("kubernetes:") for urn in urns if urn)


async def _cluster_ip(service: HostObject) -> str | None:
    address: str | None = dig(await service.live(service.spec), "clusterIP")
    return address


async def _balancer_address(service: HostObject) -> str | None:
    first, *_ = dig(await service.live(service.status), "loadBalancer", "ingress") or [{}]
    address: str | None = first.get("ip") or first.get("hostname")
    return address


def _machine_spec_of(metadata: dict[str, Any], spec: dict[str, Any]) -> MachineSpec:
    annotations, template = metadata["annotations"], spec["template"]
    return MachineSpec(
        flavor=dig(template, "metadata", "annotations", FLAVOR) or "",
        disk=annotations.get(DISK, ""),
        generation=annotations.get(GENERATION, ""),
        source=PODS,
        image=template["spec"]["containers"][0]["image"],
    )
