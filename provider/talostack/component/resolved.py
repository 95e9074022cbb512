"""A declaration joined with its secrets and addresses, from which the configs, the plan and the tasks follow."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial, reduce
from typing import Any, ClassVar

import pulumi

from talostack.adoption.rules.lock import LOCKED, AdoptionSettings
from talostack.certificates.key_resources import KeyState
from talostack.certificates.resources import CaState
from talostack.clients.talos.rendering import Renderer
from talostack.machineconfig import diff, labels, placeholders
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.network import ClusterNetwork
from talostack.nodes import pacing, reporting, tasks
from talostack.plan import canaries, disks, full_etcd, holds, rebuilds, role_bindings, rotation, surge
from talostack.plan.first_contact import expected_machine
from talostack.plan.node_plan import DesiredNode, NodePlan
from talostack.plan.node_work import Software
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import DesiredCluster, Plan, Spares, decide
from talostack.resources import engine
from talostack.resources.commands import Launcher
from talostack.resources.saved_state import SavedState
from talostack.resources.tracked import TrackedComponent
from talostack.sources.interface import Placement, Server
from talostack.sources.table import Sources
from talostack.spec import fields
from talostack.spec.addresses import https_url
from talostack.spec.cluster import ClusterSpec, pool_path
from talostack.spec.nodes import Node, NodeAddresses, NodeSet
from talostack.spec.oidc import BINDINGS
from talostack.spec.parse import Declaration
from talostack.spec.problems import Path, is_within, overlaps
from talostack.spec.rollout import batch_size

Status = tuple[Plan, ObservedCluster | None]
_MACHINE_IDENTIFIERS = ("address", "ipv6Address", "uuid", "certFingerprint")


def may_change() -> bool:
    """Returns whether this run is an update, and not a preview, a refresh or a destroy."""
    return not (pulumi.runtime.is_dry_run() or engine.only_reads_the_program())


@dataclass(repr=False)
class ResolvedCluster(ABC):
    """Each subclass in `kinds` is one kind of thing that a component manages.

    Throughout, None stands for a value that this preview does not know.
    """

    owns_control_plane: ClassVar[bool] = True
    """Whether the CAs, the backups, the protection and the admin's credentials are this component's."""
    bootstraps: ClassVar[bool] = False
    """Whether this component starts etcd. Otherwise the cluster runs before the first update."""

    component: TrackedComponent
    declaration: Declaration
    saved: SavedState
    nodes: NodeSet
    renderer: Renderer
    trial_configs: Mapping[str, MachineConfig]
    """Rendered with placeholders for the secrets and the addresses."""
    sources: Sources
    placement: Placement
    first_identity: tasks.Identity | None
    """With the CAs and keys that the cluster was created with."""
    cas: CaState
    keys: KeyState = field(default_factory=KeyState)
    spares: Spares = field(default_factory=Spares)
    more_endpoints: Sequence[tasks.Endpoints] = ()
    """Ways in through control planes that are not among `nodes` yet."""
    raised_etcd_quota: int = 0
    """The quota that the cure of a full etcd has given the control planes, or 0."""

    # What each kind supplies.

    @property
    @abstractmethod
    def control_plane_addresses(self) -> list[str | None]: ...

    @property
    @abstractmethod
    def endpoints(self) -> list[str | None]:
        """The addresses at which this machine reaches the Talos API."""

    @property
    @abstractmethod
    def kubernetes_urls(self) -> list[str]: ...

    @abstractmethod
    def _with_credentials(self, settings: tasks.SessionSettings) -> tasks.Access: ...

    @classmethod
    @abstractmethod
    def saved_access(cls, spec: ClusterSpec, saved: SavedState, identity: tasks.Identity) -> tasks.Access | None:
        """Returns a way into the cluster that is known before the network is declared."""

    def probe_access(self) -> tasks.Access | None:
        """Returns the way in for a probe, or None if this preview does not know one."""
        return self.access()

    def advice_if_unreachable(self) -> str | None:
        """Returns what to check if the run has to stop at an unreachable cluster, or None if it goes on."""
        return None

    @abstractmethod
    async def outputs(
        self, servers: dict[str, Server], admin: tasks.Credentials | None, status: Status | None
    ) -> dict[str, Any]: ...

    @property
    def adoption(self) -> AdoptionSettings | None:
        return None

    @property
    def bundle(self) -> str | None:
        """The secrets that the configs are rendered with."""
        return (self.identity.bundle or self._placeholder_bundle) if self.identity else None

    def view(self, live: ObservedCluster) -> ObservedCluster:
        """Returns the cluster as the planner is to see it."""
        return live

    def why_held(self, live: ObservedCluster | None) -> str | None:
        rollout = self.spec.rollout
        return holds.why_held(rollout.paused, holds.windows_of(rollout), live.brake if live else None, pacing.now())

    def plan(self, live: ObservedCluster | None, held: str | None) -> Plan:
        return surge.with_spares(decide(self.desired, live, held), self.spares, self.desired.nodes, live, held)

    # What all kinds share.

    @property
    def spec(self) -> ClusterSpec:
        return self.declaration.spec

    @property
    def id(self) -> str | None:
        return self.first_identity.cluster_id if self.first_identity else None

    @cached_property
    def identity(self) -> tasks.Identity | None:
        """With the CAs and keys that are in effect."""
        return self.first_identity and self.keys.applied_to(self.cas.applied_to(self.first_identity))

    @cached_property
    def launcher(self) -> Launcher:
        return Launcher(self.component, self.id)

    @property
    def is_locked(self) -> bool:
        return bool(self.adoption and self.adoption.locked)

    @property
    def resets_machines(self) -> bool:
        return not self.adoption or self.adoption.resets

    @property
    def addresses(self) -> dict[str, str]:
        """The nodes' addresses, as far as they are known."""
        return {name: each.primary for name, each in self.placement.addresses.items() if each.primary}

    @property
    def knows_endpoints(self) -> bool:
        return None not in (*self.endpoints, *self.control_plane_addresses)

    @cached_property
    def _placeholder_bundle(self) -> str:
        return placeholders.bundle(datetime.now(UTC))

    @cached_property
    def configs(self) -> dict[str, MachineConfig]:
        network = self.placement.network
        if not self.bundle or network is None or any(map(_affects_configs, self.declaration.unknown)):
            return {}
        addresses = self.placement.addresses
        known = [node for name, node in self.nodes.items() if _can_render(node, addresses[name])]
        rendered = self.renderer.render(known, self.bundle, network, addresses)
        rendered = {name: self.keys.for_node(name, each, self.renderer.contract) for name, each in rendered.items()}
        rendered = {name: full_etcd.keeping_quota(each, self.raised_etcd_quota) for name, each in rendered.items()}
        kinds, running = self.cas.unfinished, self.cas.configs
        return {name: rotation.with_current_cas(config, name, kinds, running) for name, config in rendered.items()}

    @cached_property
    def desired_nodes(self) -> dict[str, DesiredNode]:
        network, secrets = self.placement.network or ClusterNetwork(""), set(self.renderer.secrets)
        return {
            name: DesiredNode(
                name=name,
                control_plane=node.is_control_plane,
                software=Software.of(self.renderer.boots[node.pool_name]),
                machine_spec=self.sources.of(node).machine_spec(node),
                config=self.configs.get(name),
                zones=tuple(node.pool.zones),
                labels=labels.node_labels(self.spec, node, network.project, network.owner),
                taints=node.taints,
                secret_marks=tuple(diff.secret_marks(self.configs.get(name, MachineConfig([])), secrets)),
                hold=node.override.hold,
                boots_other_image=node.pool.traits.boots_named_image(self.spec),
                moves_by_wipe=bool((disk := node.pool.ephemeral_disk) and disk.switch_by == "wipe"),
                ca_digest=self.cas.mark,
                pool=pool_path(node.pool_name),
                spare=node.is_spare,
            )
            for name, node in self.nodes.items()
        }

    @property
    def _batch_size(self) -> int:
        sharing = [name for name in self.nodes.workers if self.nodes[name].pool_name not in self._pool_limits]
        return batch_size(self.spec.rollout.max_unavailable, len(sharing))

    @cached_property
    def _pool_limits(self) -> dict[str, int]:
        limits = {name: self.spec.rollout_of(pool).max_unavailable for name, pool in self.spec.workers.items()}
        return {name: limit for name, limit in limits.items() if limit}

    @cached_property
    def desired(self) -> DesiredCluster:
        spec, nodes = self.spec, list(self.desired_nodes.values())
        held = [name for name, override in spec.node_overrides.items() if override.hold]
        kinds = (*self.cas.unfinished, *self.keys.unfinished)
        due = rotation.Rotation(kinds, restarts_pods=spec.certificates.restart_pods)
        mode, grants = spec.rollout.apply_mode, self._grants
        found = DesiredCluster(nodes, spec.kubernetes.version, mode, self._batch_size, held, due, grants, self._repair)
        rules = canaries.rules_of(spec, list(self.nodes.values()))
        return replace(found, pool_limits=self._pool_limits, canary_rules=rules)

    @property
    def _repair(self) -> rebuilds.Policy:
        repair, now = self.spec.repair, pacing.now()
        stopped = LOCKED if self.is_locked else holds.why_held(self.spec.rollout.paused, (), None, now)
        most = partial(batch_size, repair.max_unhealthy) if repair and reporting.UNATTENDED in os.environ else None
        return rebuilds.Policy(stopped, repair.seconds if repair else None, most, now.timestamp())

    @property
    def _grants(self) -> role_bindings.DesiredGrants | None:
        if overlaps(BINDINGS, self.declaration.unknown):
            return None
        grants = role_bindings.declared(self.spec.kubernetes.oidc)
        return role_bindings.DesiredGrants(grants, self.declaration.is_secret(BINDINGS))

    @property
    def pacing(self) -> tasks.Pacing:
        return tasks.Pacing(list(holds.windows_of(self.spec.rollout)), self.spec.rollout.checks)

    def access(self, run: tasks.RunState | None = None, unreachable: Sequence[str] = ()) -> tasks.Access | None:
        """Returns the way in through the control planes whose addresses are known, if there is one."""
        access = self.any_access(run, unreachable)
        known = access.settings.endpoints
        return access if self.identity and known.kubernetes_url and known.talos and known.control_planes else None

    def any_access(self, run: tasks.RunState | None = None, unreachable: Sequence[str] = ()) -> tasks.Access:
        """Returns a way in even before the first update, when only a supplied bundle or a join token is accepted."""
        spec, addresses, run = self.spec, self.placement.addresses, run or tasks.RunState()
        # Unreachable control planes go last: steps try them in turn, and each costs a timeout.
        away = [addresses[name].primary for name in unreachable]
        away_urls = [https_url(spec.tailnet_name(name) or addresses[name].primary or "") for name in unreachable]
        url, *more_urls = sorted(self.kubernetes_urls, key=away_urls.count) or [""]
        endpoints = tasks.Endpoints(
            talos=list(filter(None, self.endpoints)),
            control_planes=sorted(filter(None, self.control_plane_addresses), key=away.count),
            kubernetes_url=url,
            more_kubernetes_urls=more_urls,
            talos_version=spec.talos_versions[-1],
            tailnet=spec.tailnet,
            full_names=[name for name in (*self.nodes.control_planes, *run.leaving) if "." in name],
        )
        endpoints = reduce(tasks.Endpoints.including, self.more_endpoints, endpoints)
        limits = tasks.Limits(
            deadlines=tasks.Deadlines(**{name: fields.seconds(text) for name, text in spec.timeouts}),
            has_cni=all(config.has_cni(spec.kubernetes.cni) for config in self.trial_configs.values()),
            max_unavailable=self._batch_size,
            pool_limits=self._pool_limits,
            force_drain=spec.rollout.force_drain,
            allow_loss=spec.rollout.allow_loss,
            kept_storage_classes=spec.rollout.kept_storage_classes,
        )
        return self._with_credentials(tasks.SessionSettings(endpoints, limits, run))

    def target(self, name: str) -> tasks.Target | None:
        node, address = self.nodes[name], self.placement.addresses[name].primary
        return tasks.Target(name, address, node.is_control_plane, node.pool.source) if address else None

    def user_data(self, name: str, kubernetes: str) -> str | None:
        config = self.configs.get(name)
        return config.at_version(kubernetes).user_data() if config else None

    def node_task(
        self, access: tasks.Access | None, plan: NodePlan, server: Server, server_id: str | None
    ) -> tasks.NodeTask | None:
        desired, target = rebuilds.as_rebuilt(self.desired_nodes[plan.name], plan), self.target(plan.name)
        if not (access and target and server_id and server.machine_spec and desired.config):
            return None
        return tasks.NodeTask(
            access=access,
            target=target,
            server=server_id,
            machine_spec=server.machine_spec,
            software=desired.software,
            config=desired.config.dump(),
            labels=desired.labels,
            taints=desired.taints,
            secret_marks=list(desired.secret_marks),
            apply_mode=self.spec.rollout.apply_mode,
            may_disrupt=plan.reboots,
            may_upgrade=plan.upgrades,
            may_wipe="ephemeral" in plan.server_changes,
            was_serving=plan.serves,
            ephemeral=disks.desired_by(self.nodes[plan.name].pool, server.scratch_gb),
            adopter=(self.adoption and self.id) or "",
            adopts=plan.adopts,
            ca_digest=desired.ca_digest,
            oidc_issuer=oidc.issuer_url if (oidc := self.spec.kubernetes.oidc) and target.control_plane else None,
        )

    def claim_task(self, access: tasks.Access | None, name: str, kubernetes: str) -> tasks.ClaimTask | None:
        node, config, address = self.nodes[name], self.user_data(name, kubernetes), self.addresses.get(name)
        is_known = self.declaration.trusts(*((*node.path, key) for key in _MACHINE_IDENTIFIERS))
        if not (access and config and address and is_known):
            return None
        boot = self.renderer.boots[node.pool_name]
        expected = expected_machine(node, address, boot, self.renderer.contract, kubernetes, self.id)
        return tasks.ClaimTask(access, expected, node.is_control_plane, config, self.desired_nodes[name].software)


ClusterKind = type[ResolvedCluster]


def _can_render(node: Node, addresses: NodeAddresses) -> bool:
    """Returns whether this preview knows every address that the node's config contains."""
    return None not in addresses.public and (addresses.primary is not None or not node.pool.traits.address_in_config)


def _affects_configs(path: Path) -> bool:
    """Returns False for roles, and for a source's own inputs, which reach a config only through the placement."""
    is_identifier = "machines" in path and path[-1] in _MACHINE_IDENTIFIERS
    of_source = is_identifier or {"pods", "extraNetworks", "addressPairs"} & {*path[1:3]}
    return path[0] not in ("openstack", "backup") and not (of_source or is_within(path, [BINDINGS]))
