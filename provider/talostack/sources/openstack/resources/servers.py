"""Declares one Nova server for each node."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi import Input, ResourceOptions
from pulumi_openstack import compute

from talostack import codec
from talostack.errors import TalostackError
from talostack.machineconfig.boot import Boot
from talostack.machineconfig.config import NO_CONFIG
from talostack.plan.encryption import ENCRYPTION
from talostack.plan.node_plan import NodePlan
from talostack.plan.stored import MachineSpec
from talostack.resources.values import created, hidden, known, maybe
from talostack.sources.interface import Guards, Server
from talostack.sources.openstack import stored
from talostack.sources.openstack.resources.network import Network
from talostack.sources.openstack.resources.observations import ServerObservations, UntrackedServers
from talostack.sources.openstack.resources.volumes import Volumes
from talostack.sources.openstack.rules import power
from talostack.sources.openstack.rules.servers import STOPPED
from talostack.sources.openstack.rules.volumes import SavedVolume
from talostack.sources.openstack.steps import removal
from talostack.sources.openstack.steps.server_change import ServerChange
from talostack.sources.openstack.stored import REPLACES, SPEC_METADATA
from talostack.spec.children import Child
from talostack.spec.nodes import Node
from talostack.spec.sources.openstack import OPENSTACK, BootVolume, EphemeralDisk

_POLICIES = {"hard": "anti-affinity", "soft": "soft-anti-affinity"}
# Changes to these are ignored, as they matter only at first boot. A rebuilt server gets the current values.
_FIRST_BOOT = ["userData", "imageId", "blockDevices", "networks", "keyPair", "configDrive", "schedulerHints"]
_FIRST_BOOT += [f"metadata.{stored.WITHOUT_KEYS}"]
# Only a ServerChange resizes a server.
_FIRST_BOOT += ["flavorName"]
# This would show as a change on every server that was created or imported without it.
_FIRST_BOOT += ["forceDelete"]
_SPEC_PATHS = {"zone": "availabilityZone", **{key: f"metadata.{name}" for key, name in SPEC_METADATA.items()}}


@dataclass
class Servers:
    network: Network
    volumes: Volumes
    images: dict[str, str | None]
    """By pool."""
    cluster_id: str | None
    is_recovering: bool
    restores: bool = False
    earlier_images: dict[Boot, str] = field(default_factory=dict)
    """The images of the Talos that dead nodes had."""
    _groups: dict[str, compute.ServerGroup] = field(default_factory=dict)
    _spare: list[tuple[SavedVolume, compute.Instance]] = field(default_factory=list)
    """The volumes that are no longer declared and still attached."""

    def __post_init__(self) -> None:
        self.observations = ServerObservations(self.network.survey, self.volumes.saved.values(), self.cluster_id)
        self._untracked = UntrackedServers(self.network.access, self.observations, self.cluster_id)

    async def declare_groups(self) -> None:
        spec = self.network.survey.spec
        for pool_name, pool in spec.pools_of(OPENSTACK).items():
            if policy := _POLICIES.get(pool.anti_affinity):
                name = stored.server_group_name(spec.name, pool_name, pool.anti_affinity)
                self._groups[pool_name] = compute.ServerGroup(
                    name, name=name, policies=policy, opts=self.network.options
                )
        await created(*(group.id for group in self._groups.values()))

    def machine_spec(self, node: Node) -> MachineSpec:
        pool, flavor = node.pool, self.network.survey.flavors.get(node.pool_name)
        return MachineSpec(
            flavor=flavor.name if flavor else pool.flavor,
            disk=_disk_spec(pool.boot_volume) if pool.boot_volume else stored.FLAVOR_DISK,
            zone=node.zone or "",
            generation=str(node.override.generation),
            ephemeral=_disk_spec(pool.ephemeral_disk) if pool.ephemeral_disk else "",
            architecture="" if pool.architecture == "amd64" else pool.architecture,
            networks=self.network.extra_networks.machine_spec(node),
        )

    async def server(
        self,
        node: Node,
        plan: NodePlan,
        user_data: str | None,
        guards: Guards,
        before_boot: Callable[[], Awaitable[None]] | None = None,
    ) -> Server:
        """Declares the node's server. `before_boot` runs when any old server is gone, just before Nova creates one."""
        if (waiting := plan.deferred_repair) and waiting.is_gone:
            # After a refresh, the engine would create any server that is declared.
            await self.volumes.declare(node, plan.zone, adds=False)
            return Server(pulumi.Output.from_input(self.observations.recorded_server(node) or waiting.server), None)
        if (repair := plan.repair) and not (repair.is_gone or pulumi.runtime.is_dry_run()):
            await asyncio.to_thread(self._delete_unless_stopped, repair.server)
        declaration, machine_spec = self.network.survey.declaration, self.machine_spec(node)
        cloud, group = declaration.spec.cloud, self._groups.get(node.pool_name)
        kept = plan.boot if repair else None
        image = maybe(self.earlier_images[kept] if kept else self.images[node.pool_name])
        declared = self.network.survey.flavors.get(node.pool_name)
        boot = node.pool.boot_volume_on(declared.disk_gb if declared else None)
        key_pair = cloud.key_pair if declaration.trusts(("openstack", "keyPair")) else maybe(None)
        ports = [self.network.ports[node.name], *self.network.extra_ports[node.name]]
        # A new volume may be a renamed one whose detachment is held, so it waits too.
        adds = bool(plan.disrupts or not self.observations.spare_volumes(node, self.observations.recorded_server(node)))
        volumes = await self.volumes.declare(node, plan.zone, adds=adds)
        # With `switchBy: wipe`, a change of the ephemeralDisk keeps the server.
        replacing = [key for key in SPEC_METADATA if key != "ephemeral" or plan.rebuilds or plan.joins]
        unsaved = None if self.is_recovering else await self._untracked.to_import(node)
        outdated = self.observations.recorded_server(node) if ENCRYPTION in plan.server_changes else None
        empty = next((each.id for each in self.observations.named(node.name) if plan.starts_over), None)
        replaced = self.observations.failed_build(node.name) or outdated or empty or (repair and repair.server)
        # An import cannot go with a replacement, which is left to the next update.
        ignored = ["availabilityZone", "metadata"] if unsaved else _ignored_paths(plan, is_replaced=bool(replaced))
        described = {name: machine_spec.settings[key] for key, name in SPEC_METADATA.items()} | {REPLACES: replaced}
        described[stored.WITHOUT_KEYS] = "true" if user_data == NO_CONFIG else None
        described[stored.KEPT_TALOS] = f"{kept.version}/{kept.schematic_id}" if kept else None
        power_state = self._power(node, may_be_replaced=bool(replaced or plan.server_changes))
        ignored += ["powerState"] if power_state.is_ignored else []
        instance = compute.Instance(
            Child.SERVER.of(node.name),
            name=node.name,
            flavor_name=machine_spec.flavor,
            image_id=None if boot else image,
            block_devices=_block_devices(boot, node.pool.ephemeral_disk, image),
            availability_zone=plan.zone or None,
            networks=[compute.InstanceNetworkArgs(port=port.id) for port in ports],
            scheduler_hints=[compute.InstanceSchedulerHintArgs(group=group.id)] if group else None,
            key_pair=key_pair,
            config_drive=cloud.config_drive,
            user_data=hidden(user_data),
            # A soft-deleted server holds its ports, which Neutron then refuses to delete or to give to another.
            force_delete=True,
            power_state=power_state.value,
            metadata={name: value for name, value in described.items() if value},
            tags=self.network.tags,
            opts=self.network.options.merge(
                ResourceOptions(
                    ignore_changes=_FIRST_BOOT + ignored,
                    import_=unsaved,
                    replace_on_changes=[*(_SPEC_PATHS[key] for key in replacing), f"metadata.{REPLACES}"],
                    depends_on=list(volumes.values()),
                    delete_before_replace=True,
                    hooks=self._hooks(node, plan, guards, before_boot),
                )
            ),
        )
        await created(instance.id, instance.name)
        server = await known(instance.id)
        listed = self.observations.server(server)
        await self.volumes.attach(node, instance, volumes, listed)
        if api := self.network.balancers.get("api"):
            await api.wait()
        spare = self.observations.spare_volumes(node, server)
        leaving = [spare[key] for key in plan.detaches if key in spare and plan.disrupts]
        # A preview runs no hook, so it must itself leave out the volumes that the hook would detach.
        staying = (each for each in spare.values() if each not in leaving or not pulumi.runtime.is_dry_run())
        self._spare += [(each, instance) for each in staying]
        if not (server and (metadata := await known(instance.metadata))):
            return Server(instance.id, None)
        resizes = "flavor" in plan.server_changes and not plan.rebuilds and bool(listed or not plan.joins)
        # The state has no name for a deleted flavor, and has the old name after a resize.
        flavor = (
            self.observations.flavor_to_record(node, server) or await known(instance.flavor_name) or machine_spec.flavor
        )
        flavor, zone = machine_spec.flavor if resizes else flavor, await known(instance.availability_zone) or ""
        real = _actual_spec(flavor, zone, metadata)
        if set(real.networks.split()) - set(machine_spec.networks.split()) and "networks" not in plan.server_changes:
            # Stopping keeps the engine from deleting the port under the running server.
            raise TalostackError(
                f"{node.name} would lose an extra network, and cannot be rebuilt now, as "
                f"{plan.waits_because or 'the cluster does not answer'}. List the network again until it can."
            )
        resumes = bool(plan.actions and self.observations.was_interrupted(node, server))
        change = None
        if resizes or leaving or resumes:
            change = self._change_hook(node, server, leaving, guards, resizes=resizes, resumes=resumes)
        return Server(instance.id, real, self.network.survey.second_disks.get(flavor), change)

    def _power(self, node: Node, *, may_be_replaced: bool) -> power.Power:
        """Keeps a server off that a repair or a person has stopped. Only a restore starts the control planes."""
        saved = self.network.access.saved.children.get(Child.SERVER.of(node.name))
        if self.restores:
            return power.Power()
        if not saved:  # One that exists is imported, as Nova has it.
            return power.unchanged(None, next((each.status for each in self.observations.named(node.name)), "active"))
        was, listed = saved.outputs.get("powerState"), self.observations.server(saved.outputs.get("id"))
        is_unknown = self.network.survey.api and not self.observations.is_listed
        found = power.unchanged(was, None if is_unknown else listed.status if listed else was or "active")
        # A new server would get the value too.
        return found._replace(value=None) if may_be_replaced else found

    def _delete_unless_stopped(self, server: str) -> None:
        """The provider's own deletion fails while Nova still shows another status than ACTIVE or SHUTOFF."""
        api = self.network.survey.api
        if api and (found := api.find_server(server)) and found.status != STOPPED:
            removal.purge(api, [found], lambda _: None)

    async def finish(self) -> None:
        """Keeps the undeclared volumes in the state, so that the engine neither detaches nor deletes them."""
        await asyncio.gather(*(self.volumes.leave_attached(*each) for each in self._spare))
        await self.volumes.retain_the_rest()
        if not pulumi.runtime.is_dry_run():
            await asyncio.to_thread(self._untracked.free_ports)

    def _change_hook(
        self, node: Node, server: str, leaving: list[SavedVolume], guards: Guards, *, resizes: bool, resumes: bool
    ) -> pulumi.ResourceHookBinding:
        """Returns a hook on the node's step, so that --target cannot separate the change from the uncordon."""
        survey = self.network.survey
        if (api := survey.api) is None:
            raise TalostackError(
                f"The OpenStack provider gives no token, so the server of {node.name} cannot be changed. "
                "Use a password or an application credential, or undo the change."
            )

        async def run(_: pulumi.ResourceHookArgs) -> None:
            flavor = survey.flavors[node.pool_name] if resizes else None
            change = ServerChange(api, *guards.reach(node.name), server)
            await asyncio.to_thread(change.run, flavor, [each.id for each in leaving], resumes=resumes)
            self._spare = [each for each in self._spare if each[0] not in leaving]

        hook = pulumi.ResourceHook(f"{node.name}-refit", run)
        return pulumi.ResourceHookBinding(before_create=[hook], before_update=[hook])

    def _hooks(
        self, node: Node, plan: NodePlan, guards: Guards, before_boot: Callable[[], Awaitable[None]] | None
    ) -> pulumi.ResourceHookBinding | None:
        if not (plan.joins or plan.unreachable or plan.server_changes or before_boot):
            return None

        async def before_create(_: pulumi.ResourceHookArgs) -> None:
            await asyncio.to_thread(self._untracked.remove_leftovers, node)
            await guards.before_new_server(node.name)
            if before_boot:
                await before_boot()

        return pulumi.ResourceHookBinding(before_create=[pulumi.ResourceHook(f"{node.name}-make-room", before_create)])


def _actual_spec(flavor: str, zone: str, metadata: Mapping[str, str]) -> MachineSpec:
    values = {key: metadata.get(name, "") for key, name in SPEC_METADATA.items()}
    return codec.decode(MachineSpec, codec.encode(values | {"flavor": flavor, "zone": zone}))


def _ignored_paths(plan: NodePlan, *, is_replaced: bool) -> list[str]:
    paths = [path for key, path in _SPEC_PATHS.items() if key not in plan.server_changes]
    if is_replaced:
        return paths
    # An imported server has others' metadata among its inputs too.
    return [*paths, f"metadata.{REPLACES}" if SPEC_METADATA.keys() & set(plan.server_changes) else "metadata"]


def _disk_spec(disk: BootVolume | EphemeralDisk) -> str:
    return stored.volume_spec(disk.size_gb, disk.type) if disk.size_gb else stored.FLAVOR_SECOND_DISK


def _block_devices(
    boot: BootVolume | None, ephemeral: EphemeralDisk | None, image: Input[str]
) -> list[compute.InstanceBlockDeviceArgs] | None:
    def device(volume: BootVolume | EphemeralDisk | None, **source: Any) -> compute.InstanceBlockDeviceArgs:
        return compute.InstanceBlockDeviceArgs(
            destination_type="volume" if volume else "local",
            volume_size=volume.size_gb if volume else None,
            volume_type=volume.type if volume else None,
            delete_on_termination=True,
            **source,
        )

    blank = [device(ephemeral, source_type="blank", boot_index=-1)] if ephemeral and ephemeral.size_gb else []
    # If there is a list at all, the provider requires the boot disk in it.
    return [device(boot, source_type="image", uuid=image, boot_index=0), *blank] if boot or blank else None
