"""The declaration, joined with what only exists once the network and the secrets do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

from talostack.adoption.rules import lock
from talostack.backup.steps.recovery import Recovery, under_way
from talostack.clients.talos.rendering import Renderer, Seat
from talostack.machineconfig import diff, labels, placeholders
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.network import ClusterNetwork, api_url
from talostack.nodes import reporting, tasks
from talostack.plan import disks, holds, rotation, safety
from talostack.plan.node_plan import DesiredNode, NodePlan
from talostack.plan.node_work import Software
from talostack.plan.observed import MachineSpec, ObservedCluster
from talostack.plan.planner import DesiredCluster
from talostack.sources.interface import Placement
from talostack.sources.metal.resources import expectation
from talostack.sources.table import Sources
from talostack.spec import bundle, fields
from talostack.spec.bundle import KeyPair
from talostack.spec.cluster import ClusterSpec, pool_path
from talostack.spec.nodes import Node
from talostack.spec.parse import Declaration
from talostack.spec.problems import Path

_PINS = ("address", "uuid", "certFingerprint")


@dataclass(frozen=True, repr=False)
class CaState:
    """How the CAs stand. The defaults are those of a cluster that has never rotated one."""

    mark: str = ""
    """See `trust.mark`."""
    generations: Mapping[str, int] = field(default_factory=dict)
    """Those in effect, by kind."""
    unfinished: Sequence[str] = ()
    """The kinds whose newest CA has yet to take over."""
    configs: Mapping[str, MachineConfig] = field(default_factory=dict)
    """Meanwhile, those that the nodes run."""
    also_trusted: Sequence[str] = ()
    is_known: bool = True
    """Not in a preview that rotates."""

    def midway(self, kinds: Sequence[str], live: ObservedCluster) -> "CaState":
        return replace(self, unfinished=kinds, configs={name: seen.config for name, seen in live.machines.items()})


@dataclass(repr=False)
class ResolvedCluster:
    """None, throughout, is what a preview does not know yet."""

    declaration: Declaration
    nodes: dict[str, Node]
    renderer: Renderer
    sources: Sources
    placement: Placement
    identity: tasks.Identity | None
    has_cni: bool
    standing: CaState = field(default_factory=CaState)

    @property
    def spec(self) -> ClusterSpec:
        return self.declaration.spec

    @property
    def restoring(self) -> bool:
        return reporting.is_restoring(self.identity.cluster_id if self.identity else None)

    @property
    def recovery(self) -> Recovery | None:
        return under_way(self.spec.name)

    @cached_property
    def _throwaway_bundle(self) -> str:
        return placeholders.bundle(datetime.now(UTC))

    @cached_property
    def configs(self) -> dict[str, MachineConfig]:
        site = self.placement.site
        # An adoption's first preview already compares them with the nodes'.
        supplied = self.spec.talos.secrets_bundle if self.spec.adoption else None
        if not (self.identity or supplied) or site is None or any(map(_shapes_configs, self.declaration.unknown)):
            return {}
        seats = {name: seat for name, node in self.nodes.items() if (seat := self._seat(node))}
        secrets = (self.identity.bundle if self.identity else supplied) or self._throwaway_bundle
        rendered = self.renderer.render([self.nodes[name] for name in seats], secrets, site, seats)
        kinds, running = self.standing.unfinished, self.standing.configs
        return {name: rotation.as_it_stands(config, name, kinds, running) for name, config in rendered.items()}

    def _seat(self, node: Node) -> Seat | None:
        address, floating = self.placement.addresses[node.name], self.placement.floating_ips
        public = [floating[node.name]] if node.name in floating else []
        if node.is_control_plane and self.spec.exposed_nodes == "first":
            # The address moves to the next control plane when this one is retired.
            public = list(floating.values())
        public += self.placement.endpoints if node.is_control_plane else ()
        if None in public or (address is None and not node.pool.flavor):
            return None
        return Seat(address or "", list(filter(None, public)))

    @cached_property
    def wanted(self) -> dict[str, DesiredNode]:
        site, secrets = self.placement.site or ClusterNetwork(""), set(self.renderer.secrets)
        return {
            name: DesiredNode(
                name=name,
                control_plane=node.is_control_plane,
                software=Software.of(self.renderer.boots[node.pool_name]),
                shape=self.sources.of(node).shape(node),
                config=self.configs.get(name),
                zones=tuple(node.pool.zones),
                labels=labels.node_labels(self.spec, node, site.project, site.owner),
                taints=node.taints,
                secret_marks=tuple(diff.secret_marks(self.configs.get(name, MachineConfig([])), secrets)),
                hold=node.override.hold,
                boots_other_image=bool(node.pool.flavor and self.spec.cloud.image.name),
                moves_by_wipe=bool((disk := node.pool.ephemeral_disk) and disk.switch_by == "wipe"),
                authorities=self.standing.mark,
                pool=pool_path(node.pool_name),
            )
            for name, node in self.nodes.items()
        }

    @property
    def _batch_size(self) -> int:
        workers = sum(not node.is_control_plane for node in self.nodes.values())
        return safety.batch_size(self.spec.rollout.max_unavailable, workers)

    @cached_property
    def goal(self) -> DesiredCluster:
        spec = self.spec
        held = [name for name, override in spec.node_overrides.items() if override.hold]
        nodes = list(self.wanted.values())
        turn = rotation.Rotation(tuple(self.standing.unfinished), restarts_pods=spec.certificates.restart_pods)
        return DesiredCluster(
            nodes, spec.kubernetes.version, spec.rollout.apply_mode, self._batch_size, held, rotation=turn
        )

    @cached_property
    def stance(self) -> lock.AdoptionSettings | None:
        """Of an adopted cluster."""
        if not (given := self.spec.adoption):
            return None
        paths = {name: node.path for name, node in self.nodes.items() if node.machine}
        own_id, addresses = self.identity.cluster_id if self.identity else None, self.placement.addresses
        resets = given.may_reset and not given.locked
        return lock.AdoptionSettings(own_id, given.locked, resets, given.from_talostack, paths, addresses)

    @property
    def pacing(self) -> tasks.Pacing:
        return tasks.Pacing(list(holds.windows_of(self.spec.rollout)), self.spec.rollout.checks)

    @property
    def _control_planes(self) -> list[str]:
        return [name for name, node in self.nodes.items() if node.is_control_plane]

    @property
    def control_plane_addresses(self) -> list[str | None]:
        if self.spec.invitation:
            return list(self.spec.invitation.control_planes)
        return [self.placement.addresses[name] for name in self._control_planes]

    @property
    def endpoints(self) -> list[str | None]:
        """The control planes' own addresses. The shared one needs etcd, so it is gone when it is needed most."""
        if self.spec.invitation:
            return list(self.spec.invitation.endpoints)
        if self.spec.tailnet:
            return [self.spec.tailnet_name(name) for name in self._control_planes]
        return [*self.placement.endpoints, *self.placement.floating_ips.values()] or self.control_plane_addresses

    @property
    def kubernetes_urls(self) -> list[str]:
        """Never the user's own name, whose DNS record may be made from this component's outputs."""
        spec, site = self.spec, self.placement.site
        if spec.invitation:
            return spec.invitation.kubernetes_urls
        if site is None:
            return []
        if spec.tailnet or (spec.control_plane.machines and not spec.control_plane.vip):
            # An adopted cluster's name is older than this component, and may be the only way in.
            is_known = spec.adoption and self.declaration.trusts(("kubernetes", "endpoint"))
            own = spec.kubernetes.endpoint if is_known else None
            return list(dict.fromkeys(filter(None, [own, *(api_url(each) for each in self.endpoints if each)])))
        from_outside = self.placement.floating_ips or self.placement.endpoints
        return [api_url(site.api_public) if site.api_public and from_outside else site.inner_endpoint]

    def access(
        self, leaving: tuple[str, ...] = (), held: str | None = None, silent: Sequence[str] = ()
    ) -> tasks.Access | None:
        """Through the control planes whose addresses are known."""
        access = self.any_access(leaving, held, silent)
        terms = access.terms
        return access if self.identity and terms.kubernetes_url and terms.endpoints and terms.control_planes else None

    def any_access(
        self, leaving: tuple[str, ...] = (), held: str | None = None, silent: Sequence[str] = ()
    ) -> tasks.Access:
        """Also before the first `up`, when only a supplied bundle or an invitation is accepted anywhere."""
        spec, invitation = self.spec, self.spec.invitation
        # Steps ask them in turn, and each silent one costs a timeout.
        away = [self.placement.addresses[name] for name in silent]
        away_urls = [api_url(spec.tailnet_name(name) or self.placement.addresses[name] or "") for name in silent]
        url, *more_urls = sorted(self.kubernetes_urls, key=away_urls.count) or [""]
        terms = tasks.Terms(
            endpoints=list(filter(None, self.endpoints)),
            control_planes=sorted(filter(None, self.control_plane_addresses), key=away.count),
            kubernetes_url=url,
            more_kubernetes_urls=more_urls,
            talos=spec.talos_versions[-1],
            deadlines=tasks.Deadlines(**{name: fields.seconds(text) for name, text in spec.timeouts}),
            has_cni=self.has_cni,
            max_unavailable=self._batch_size,
            force_drain=spec.rollout.force_drain,
            allow_loss=spec.rollout.allow_loss,
            kept_storage_classes=spec.rollout.kept_storage_classes,
            leaving=list(leaving),
            held=held,
            tailnet=spec.tailnet,
            full_names=[name for name in (*self._control_planes, *leaving) if "." in name],
        )
        if invitation:
            terms = replace(terms, owner=self.identity.cluster_id if self.identity else "unborn")
            client = KeyPair(invitation.client_certificate, invitation.client_key)
            return tasks.Access(spec.cluster_name, KeyPair(invitation.talos_ca, ""), terms, client)
        secrets = self.identity.bundle if self.identity else spec.talos.secrets_bundle or self._throwaway_bundle
        return tasks.Access(spec.name, bundle.authority(secrets, "os"), terms, None, list(self.standing.also_trusted))

    def target(self, name: str) -> tasks.Target | None:
        node, address = self.nodes[name], self.placement.addresses[name]
        return tasks.Target(name, address, node.is_control_plane, node.pool.source) if address else None

    def user_data(self, name: str, kubernetes: str) -> str | None:
        config = self.configs.get(name)
        return config.at_version(kubernetes).user_data() if config else None

    def node_task(
        self,
        access: tasks.Access | None,
        plan: NodePlan,
        server: str | None,
        shape: MachineSpec | None,
        scratch_gb: int | None,
    ) -> tasks.NodeTask | None:
        wanted, target = self.wanted[plan.name], self.target(plan.name)
        if not (access and target and server and shape and wanted.config):
            return None
        return tasks.NodeTask(
            access=access,
            target=target,
            server=server,
            shape=shape,
            software=wanted.software,
            config=wanted.config.dump(),
            labels=wanted.labels,
            taints=wanted.taints,
            secret_marks=list(wanted.secret_marks),
            apply_mode=self.spec.rollout.apply_mode,
            may_disrupt=plan.reboots,
            may_upgrade=plan.upgrades,
            may_wipe="ephemeral" in plan.server_changes,
            was_serving=plan.serves,
            ephemeral=disks.wanted_by(self.nodes[plan.name].pool, scratch_gb),
            adopter=(self.stance and self.stance.adopter) or "",
            adopts=plan.adopts,
            authorities=wanted.authorities,
        )

    def claim_task(self, access: tasks.Access | None, name: str, kubernetes: str) -> tasks.ClaimTask | None:
        node, config = self.nodes[name], self.user_data(name, kubernetes)
        door = self.placement.addresses[name]
        if not (access and config and door and self.declaration.trusts(*((*node.path, key) for key in _PINS))):
            return None
        boot, claimant = self.renderer.boots[node.pool_name], self.identity.cluster_id if self.identity else None
        expected = expectation(node, door, boot, self.renderer.contract, kubernetes, claimant)
        return tasks.ClaimTask(access, expected, node.is_control_plane, config, self.wanted[name].software)


def _shapes_configs(path: Path) -> bool:
    """The others are the machine sources' own inputs, which reach a config only through the placement."""
    of_source = {"pods", "extraNetworks", "addressPairs"} & {*path[1:3]} or ("machines" in path and path[-1] in _PINS)
    return path[0] not in ("openstack", "backup") and not of_source
