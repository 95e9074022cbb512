"""One Nova server for each node."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi import Input, ResourceOptions
from pulumi_openstack import compute

from talostack.clients.http import HttpError
from talostack.components.guards import Guards
from talostack.components.machines import Server
from talostack.components.openstack.network import Network
from talostack.components.openstack.volumes import Volumes, attach
from talostack.components.values import hidden, known, made, maybe
from talostack.config import tags
from talostack.config.machine import NO_CONFIG
from talostack.errors import TalostackError
from talostack.policy import resizes
from talostack.policy.live import Shape
from talostack.policy.node_plan import NodePlan
from talostack.spec.cluster import CONTROL_PLANE
from talostack.spec.disks import BootVolume, EphemeralDisk
from talostack.spec.nodes import Node
from talostack.spec.pools import OPENSTACK
from talostack.spec.problems import Problem, Refused
from talostack.steps import waiting

_POLICIES = {"hard": "anti-affinity", "soft": "soft-anti-affinity"}
# The fields of a Shape that Nova does not keep as such. An empty one is left out.
_METADATA = {key: f"talostack_{key}" for key in ("disk", "generation", "architecture", "networks", "ephemeral")}
# These count at first boot only. A new server, and so a rebuilt one, gets today's values.
_FIRST_BOOT = ["userData", "imageId", "blockDevices", "networks", "keyPair", "configDrive", "schedulerHints"]
_FIRST_BOOT += [f"metadata.{tags.WITHOUT_KEYS}"]
_SHAPE_PATHS = {
    "flavor": "flavorName",
    "zone": "availabilityZone",
    **{key: f"metadata.{name}" for key, name in _METADATA.items()},
}
# The id of a server that Nova failed to build. A new value is what makes the engine replace that one.
_REPLACES = "talostack_replaces"
_DELETE_TIMEOUT = 600


@dataclass
class Servers:
    network: Network
    volumes: Volumes
    images: dict[str, str | None]
    """By pool."""
    cluster_id: str | None
    _groups: dict[str, compute.ServerGroup] = field(default_factory=dict)
    _failed_builds: dict[str, str] = field(default_factory=dict)

    async def declare_groups(self) -> None:
        spec = self.network.survey.declaration.spec
        for pool_name, pool in spec.pools_of(OPENSTACK).items():
            if policy := _POLICIES.get(pool.anti_affinity):
                name = tags.server_group_name(spec.name, pool_name, pool.anti_affinity)
                self._groups[pool_name] = compute.ServerGroup(
                    name, name=name, policies=policy, opts=self.network.options
                )
        await made(*(group.id for group in self._groups.values()))

    async def refuse_blind_removals(self) -> None:
        """A control plane whose step never ended may vote in etcd, yet has no `delete` to take it out."""
        survey = self.network.survey
        if survey.api is None or self.cluster_id is None:
            return
        try:
            present = await asyncio.to_thread(survey.api.server_sizes, [tags.id_tag(self.cluster_id)])
        except HttpError:
            return
        pattern = rf"{survey.declaration.spec.name}-{CONTROL_PLANE}-\d+"
        if strays := sorted(name for name in present.keys() - self.network.ports.keys() if re.fullmatch(pattern, name)):
            cause = f"{', '.join(strays)} cannot be removed while the cluster does not answer"
            raise Refused([Problem(("controlPlane",), cause, "Declare it again until the cluster is back, or destroy")])

    async def find_failed_builds(self) -> None:
        """Such a server holds nothing, so it is replaced even under a hold, or when the cluster does not answer."""
        if (api := self.network.survey.api) and self.cluster_id:
            with contextlib.suppress(HttpError):
                self._failed_builds = await asyncio.to_thread(api.failed_builds, [tags.id_tag(self.cluster_id)])

    async def check_resizes(self, plans: Mapping[str, NodePlan]) -> list[Problem]:
        survey = self.network.survey
        if (nodes := resizes.resized(survey.nodes, plans)) and survey.api and self.cluster_id:
            with contextlib.suppress(HttpError):
                disks = await asyncio.to_thread(survey.api.server_disks_gb, [tags.id_tag(self.cluster_id)])
                return resizes.shrinking(nodes, survey.flavors, disks)
        return []

    def shape(self, node: Node) -> Shape:
        pool, flavor = node.pool, self.network.survey.flavors.get(node.pool_name)
        return Shape(
            flavor=flavor.name if flavor else pool.flavor,
            disk=_in_words(pool.boot_volume) if pool.boot_volume else "flavor's disk",
            zone=node.zone or "",
            generation=str(node.override.generation),
            ephemeral=_in_words(pool.ephemeral_disk) if pool.ephemeral_disk else "",
            architecture="" if pool.architecture == "amd64" else pool.architecture,
            networks=self.network.extra_networks.shape(node),
        )

    async def server(
        self,
        node: Node,
        plan: NodePlan,
        user_data: str | None,
        guards: Guards,
        before_boot: Callable[[], Awaitable[None]] | None = None,
    ) -> Server:
        """`before_boot` runs just before Nova is asked for a new server, when any old one is gone."""
        declaration, shape = self.network.survey.declaration, self.shape(node)
        cloud, group = declaration.spec.cloud, self._groups.get(node.pool_name)
        image = maybe(self.images[node.pool_name])
        key_pair = cloud.key_pair if declaration.trusts(("openstack", "keyPair")) else maybe(None)
        ports = [self.network.ports[node.name], *self.network.extra_ports[node.name]]
        volumes = await self.volumes.declare(node, plan.zone, self.network.options)
        # A wipe moves EPHEMERAL on the server that is there.
        replacing = [key for key in _METADATA if key != "ephemeral" or plan.rebuilds or plan.joins]
        failed = self._failed_builds.get(node.name)
        described = {name: getattr(shape, key) for key, name in _METADATA.items()} | {_REPLACES: failed}
        described[tags.WITHOUT_KEYS] = "true" if user_data == NO_CONFIG else None
        instance = compute.Instance(
            f"{node.name}-server",
            name=node.name,
            flavor_name=shape.flavor,
            image_id=None if node.pool.boot_volume else image,
            block_devices=_block_devices(node, image),
            availability_zone=plan.zone or None,
            networks=[compute.InstanceNetworkArgs(port=port.id) for port in ports],
            scheduler_hints=[compute.InstanceSchedulerHintArgs(group=group.id)] if group else None,
            key_pair=key_pair,
            config_drive=cloud.config_drive,
            user_data=hidden(user_data),
            metadata={name: value for name, value in described.items() if value},
            tags=self.network.tags,
            opts=self.network.options.merge(
                ResourceOptions(
                    ignore_changes=_FIRST_BOOT + _at_rest(plan, is_failed=bool(failed)),
                    replace_on_changes=[*(_SHAPE_PATHS[key] for key in replacing), f"metadata.{_REPLACES}"],
                    depends_on=list(volumes.values()),
                    delete_before_replace=True,
                    hooks=self._hooks(node, plan, guards, before_boot),
                )
            ),
        )
        await made(instance.id, instance.name)
        await attach(node, instance, volumes, self.network.options)
        if api := self.network.balancers.get("api"):
            await api.made()
        flavor, metadata = await known(instance.flavor_name), await known(instance.metadata)
        if not (flavor and metadata and await known(instance.id)):
            return Server(instance.id, None)
        zone = await known(instance.availability_zone) or ""
        real = Shape(flavor=flavor, zone=zone, **{key: metadata.get(name, "") for key, name in _METADATA.items()})
        if set(real.networks.split()) - set(shape.networks.split()) and "networks" not in plan.server_changes:
            # Stopping keeps the engine from deleting the port under the running server.
            raise TalostackError(
                f"{node.name} would lose an extra network, and cannot be rebuilt now, as "
                f"{plan.waits_because or 'the cluster does not answer'}. List the network again until it can."
            )
        return Server(instance.id, real, self.network.survey.second_disks.get(flavor))

    def _hooks(
        self, node: Node, plan: NodePlan, guards: Guards, before_boot: Callable[[], Awaitable[None]] | None
    ) -> pulumi.ResourceHookBinding | None:
        if not (plan.joins or plan.silent or plan.server_changes or before_boot):
            return None

        async def before_update(args: pulumi.ResourceHookArgs) -> None:
            if (args.old_inputs or {}).get("flavorName") != (args.new_inputs or {}).get("flavorName"):
                await guards.before_restart(node.name)

        async def before_create(_: pulumi.ResourceHookArgs) -> None:
            await self._discard_lost_servers(node, guards)
            if before_boot:
                await before_boot()

        return pulumi.ResourceHookBinding(
            before_create=[pulumi.ResourceHook(f"{node.name}-make-room", before_create)],
            before_update=[pulumi.ResourceHook(f"{node.name}-drain", before_update)],
        )

    async def _discard_lost_servers(self, node: Node, guards: Guards) -> None:
        """A run that was killed while Nova built a server left it outside the state, holding the node's port."""
        api = self.network.survey.api
        if api is None or self.cluster_id is None:
            return
        try:
            lost = await asyncio.to_thread(api.server_statuses, node.name, [tags.id_tag(self.cluster_id)])
        except HttpError:
            return  # Nova's own "Port is still in use" will have to do.

        def gone(server: str) -> None:
            if api.has_server(server):
                raise waiting.NotYet("Nova still lists it")

        for server, status in lost.items():
            try:
                if status != "DELETED":
                    if server != self._failed_builds.get(node.name):
                        await guards.before_discard(node.name)
                    await asyncio.to_thread(api.delete_server, server)
                attempt = functools.partial(gone, server)
                await asyncio.to_thread(waiting.until, lambda _: None, "its deletion", _DELETE_TIMEOUT, attempt)
            except TalostackError as error:
                raise TalostackError(
                    f"An interrupted run left a server for {node.name} outside the state, and removing it failed: "
                    f"{error}\nIf it is no etcd member, run `openstack server delete {server}`, then `pulumi up`."
                ) from None


def _at_rest(plan: NodePlan, *, is_failed: bool) -> list[str]:
    paths = [path for key, path in _SHAPE_PATHS.items() if key not in plan.server_changes]
    if is_failed:
        return paths
    # An imported server has others' metadata among its inputs too.
    return [*paths, f"metadata.{_REPLACES}" if _METADATA.keys() & set(plan.server_changes) else "metadata"]


def _in_words(disk: BootVolume | EphemeralDisk) -> str:
    return f"{disk.size_gb} GiB {disk.type or 'default'} volume" if disk.size_gb else "flavor's second disk"


def _block_devices(node: Node, image: Input[str]) -> list[compute.InstanceBlockDeviceArgs] | None:
    def device(volume: BootVolume | EphemeralDisk | None, **source: Any) -> compute.InstanceBlockDeviceArgs:
        return compute.InstanceBlockDeviceArgs(
            destination_type="volume" if volume else "local",
            volume_size=volume.size_gb if volume else None,
            volume_type=volume.type if volume else None,
            delete_on_termination=True,
            **source,
        )

    boot, ephemeral = node.pool.boot_volume, node.pool.ephemeral_disk
    blank = [device(ephemeral, source_type="blank", boot_index=-1)] if ephemeral and ephemeral.size_gb else []
    # Once there is a list, the provider wants the boot disk in it.
    return [device(boot, source_type="image", uuid=image, boot_index=0), *blank] if boot or blank else None
