"""Machines that exist already, such as bare metal or another cloud's servers, as a machine source."""

import asyncio
import time
from dataclasses import dataclass, field

import pulumi

from talostack.clients.factory import Factory
from talostack.clients.parallel import in_parallel
from talostack.machineconfig.boot import Schematic
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.network import ClusterNetwork, declared_network
from talostack.nodes.identify import identify, identify_machine
from talostack.nodes.session import Session
from talostack.plan import encryption, first_contact
from talostack.plan.first_contact import Expected, Finding, Ours, Unreachable, Waiting
from talostack.plan.node_plan import NodePlan
from talostack.plan.planner import kubernetes_at_turn
from talostack.plan.stored import MachineSpec
from talostack.resources.values import known, status_line
from talostack.sources.catalog import ask_factory
from talostack.sources.interface import Guards, Placement, Review, Server, Source
from talostack.sources.metal.rules import wrong_ipv6_addresses
from talostack.spec.children import Child, Verb
from talostack.spec.cluster import CONTROL_PLANE, pool_path
from talostack.spec.nodes import Node, NodeAddresses
from talostack.spec.problems import Problem
from talostack.spec.sources.metal import METAL

_AT_ONCE = 16
_PAUSE = 2


@dataclass(repr=False)
class Metal(Source):
    kind = METAL
    _claimant: str | None = None
    _waiting_since: dict[str, str] = field(default_factory=dict)
    _recovered_generations: dict[str, str] = field(default_factory=dict)

    def _address(self, node: Node) -> str | None:
        return node.machine.address if node.machine and self.declaration.trusts((*node.path, "address")) else None

    def _ipv6(self, node: Node) -> str | None:
        is_known = self.declaration.trusts((*node.path, "ipv6Address"))
        return (node.machine.ipv6_address or "") if node.machine and is_known else None

    def _network(self) -> ClusterNetwork | None:
        if CONTROL_PLANE not in self.boots:
            return ClusterNetwork("")
        is_known = self.spec.control_plane.vip or self.declaration.trusts(("kubernetes", "endpoint"))
        return declared_network(self.spec) if is_known else None

    def saved_machines(self, cluster_id: str) -> dict[str, str]:
        return {
            node: str(next(iter(step.get("triggers") or ()), ""))
            for name, step in self.saved.steps_of(cluster_id).items()
            if step.get("delete") == Verb.RELEASE and (node := Child.CLAIM.owner(name))
        }

    def fixed_settings(self) -> dict[str, str | None]:
        if not (network := self._network()) or CONTROL_PLANE not in self.boots:
            return {}
        vip = network.api_vip if network.announces else None
        return {"controlPlane.vip": vip} | ({} if vip else {"kubernetes.endpoint": network.inner_endpoint})

    async def place(self, options: pulumi.ResourceOptions, cluster_id: str | None) -> Placement:
        self._claimant = cluster_id
        endpoints = self.spec.adoption.talos_endpoints if self.spec.adoption else []
        addresses = {
            node.name: NodeAddresses(self._address(node), endpoints if node.is_control_plane else (), self._ipv6(node))
            for node in self.nodes
        }
        return Placement(self._network(), addresses, endpoints=endpoints)

    def machine_spec(self, node: Node) -> MachineSpec:
        return MachineSpec(generation=str(node.override.generation), source=METAL)

    async def review(self, review: Review) -> list[Problem]:
        plans, live = review.plan.nodes, review.live
        if self.is_recovering and live:
            # A raised generation is work for the next update.
            self._recovered_generations = {
                n: e.record.machine_spec.generation for n, e in live.nodes.items() if e.record
            }
        fresh = [node for node in self.nodes if plans[node.name].joins or plans[node.name].rebuilds]
        pools = {node.pool_name for node in (*fresh, *(n for n in self.nodes if n.name in review.plan.pulls))}
        # If the cluster is unreachable, an unreachable machine may be a member that is merely down.
        strict, log = live is not None or review.is_new_cluster, status_line(self.parent)
        timeout = review.session.deadlines.reach if strict and not pulumi.runtime.is_dry_run() else 0
        deadline = time.monotonic() + timeout

        def check_machine(node: Node) -> Problem | None:
            if not (address := self._address(node)):
                return None
            boot, kubernetes = self.boots[node.pool_name], kubernetes_at_turn(review.plan, node.name)
            expected = first_contact.expected_machine(node, address, boot, review.contract, kubernetes, self._claimant)
            ask = identify_machine if live else identify
            # Another resource may have created the machine moments ago.
            while isinstance(found := ask(review.session.talos, expected), Unreachable) and time.monotonic() < deadline:
                log(f"waiting for {node.name} to answer at {address}")
                time.sleep(_PAUSE)
            if isinstance(found, Waiting) and not review.is_new_cluster:
                self._waiting_since[node.name] = found.since
            if isinstance(found, Ours) and plans[node.name].rebuilds and expected.fingerprint:
                cause = "the reset will give the machine a new certificate, which this cannot match"
                fix = "Leave it out, or remove the machine in one `pulumi up` and add it in the next"
                return Problem((*node.path, "certFingerprint"), cause, fix)
            config = review.configs.get(node.name, MachineConfig([]))
            if not (refusal := first_contact.objection(expected, found) or first_contact.too_old_for(config, found)):
                is_wiped = plans[node.name].rebuilds
                unusable = encryption.needs_uuid(config) and _uuid_problem(review.session, node, found, is_wiped)
                return unusable or self._adoption_problem(node, expected, found)
            lenient = isinstance(found, Unreachable) and not strict
            holder = pool_path(node.pool_name) if refusal.key == first_contact.SECURE_BOOT else node.path
            return Problem((*holder, refusal.key), refusal.cause, refusal.fix, warning=lenient)

        found, catalog = await asyncio.gather(
            asyncio.to_thread(in_parallel, check_machine, fresh, _AT_ONCE), asyncio.to_thread(self._ask_factory, pools)
        )
        misaddressed = self.declaration.reliable(wrong_ipv6_addresses(self.nodes, live.nodes if live else {}))
        return [*filter(None, found), *catalog, *misaddressed]

    def _adoption_problem(self, node: Node, expected: Expected, found: Finding) -> Problem | None:
        if isinstance(found, Waiting) and node.pool.platform == METAL and not (expected.disk or expected.selector):
            fix = "Pick one from `talosctl get disks --insecure --nodes ADDRESS`"
            return Problem((*node.path, "installDisk"), "a new machine needs it or installDiskSelector", fix)
        if isinstance(found, Ours) and not found.claimant and not self.spec.adoption:
            cause = "it runs a config that Talostack did not give it, and may be rebooted for the declared one"
            return Problem(node.path, cause, "To see the differences first, add the section adoption", warning=True)
        return None

    def _ask_factory(self, pools: set[str]) -> list[Problem]:
        """Registers the pools' schematics, because the factory builds installers only for schematics that it knows."""
        problems = []
        for name, boot in self.boots.items():
            if name not in pools or boot.own_installer:
                continue
            custom = boot.schematic if boot.schematic != Schematic() else None
            found, _ = ask_factory(self.spec, boot, name, needed=custom is not None)
            problems += found
            if custom and not found and not pulumi.runtime.is_dry_run():
                Factory(boot.factory).register(custom)
        return problems

    async def server(self, node: Node, plan: NodePlan, user_data: str | None, guards: Guards) -> Server:
        # A failed installation puts a machine back in maintenance mode, long after its claim has ended.
        since = self._waiting_since.get(node.name)
        again = f"give it its config, for which it has waited since {since}" if since else None
        generation = self._recovered_generations.get(node.name, str(node.override.generation))
        claim = await guards.claim(node.name, [generation], again)
        # The claim keeps the generation that it was created for, until the plan lets a new one through.
        triggers = await known(claim.triggers)
        return Server(claim.id, MachineSpec(generation=triggers[0], source=METAL) if triggers else None)


def _uuid_problem(session: Session, node: Node, found: Finding, is_wiped: bool) -> Problem | None:
    """Checks the UUID of a machine that is to get its keys from it. One that still serves is asked before its reset."""
    assert node.machine
    if isinstance(found, Waiting):
        uuid = found.uuid
    elif is_wiped:
        address = node.machine.address
        system = session.retry(f"the UUID of {node.name}", lambda: session.talos.get(address, "systeminformation"))
        uuid = next((each.get("uuid", "") for each in system), "")
    else:
        return None
    refusal = encryption.uuid_refusal(node.name, uuid)
    return refusal.at(*node.path) if refusal else None
