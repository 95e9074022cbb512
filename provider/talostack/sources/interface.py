"""What a machine source must provide, and what it is given. The rest of an update is the same for all sources."""

# ruff: noqa: B027 - most methods are optional.

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, ClassVar

import pulumi
from pulumi import Output
from pulumi_command import local

from talostack.machineconfig.boot import Boot
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.network import ClusterNetwork
from talostack.nodes import leave, maintenance
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.plan import staleness
from talostack.plan.losses import Loss
from talostack.plan.node_plan import NodePlan
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan
from talostack.plan.stored import MachineSpec, Record
from talostack.resources.commands import Launcher
from talostack.resources.saved_state import SavedState
from talostack.spec.children import Verb
from talostack.spec.cluster import ClusterSpec
from talostack.spec.nodes import Node, NodeAddresses
from talostack.spec.parse import Declaration
from talostack.spec.problems import Problem


@dataclass(frozen=True)
class Placement:
    """Where a source's nodes are on the network. None stands for a value that this preview does not know."""

    network: ClusterNetwork | None
    """A source that does not have the control planes leaves the endpoint empty."""
    addresses: dict[str, NodeAddresses]
    floating_ips: dict[str, str | None] = field(default_factory=dict)
    """By node, for the nodes that have one."""
    outputs: dict[str, Any] = field(default_factory=dict)
    endpoints: Sequence[str | None] = ()
    """The addresses in front of the Talos API, at which any control plane may answer."""
    vital: Sequence[pulumi.Resource] = ()
    """The resources without which the cluster is lost, and which deletionProtection therefore covers."""

    def with_nodes_of(self, more: "Placement") -> "Placement":
        addresses, floating_ips = self.addresses | more.addresses, self.floating_ips | more.floating_ips
        return replace(self, addresses=addresses, floating_ips=floating_ips)


@dataclass(frozen=True)
class Server:
    id: Output[str]
    machine_spec: MachineSpec | None
    """What the machine really has. After a run with `--target`, that may differ from the declaration."""
    scratch_gb: int | None = None
    """The size of its flavor's second disk, if the source knows it."""
    step_hooks: pulumi.ResourceHookBinding | None = None
    """Hooks with which the source changes the machine just before its node's step."""


@dataclass(frozen=True, repr=False)
class Review:
    """What a source checks before any node is touched."""

    plan: Plan
    live: ObservedCluster | None
    is_new_cluster: bool
    contract: str
    session: Session
    """In the preview of a new cluster, no node accepts its credentials."""
    configs: Mapping[str, MachineConfig]
    """Rendered with placeholders for the secrets and the addresses."""


@dataclass(repr=False)
class Guards:
    """What a source must do to a node before it replaces or restarts the node's machine."""

    reach: Callable[[str], tuple[Session, Target]]
    """Returns the session and the target with which to call a node, by its name."""
    claim: Callable[[str, list[Any], str | None], Awaitable[local.Command]]
    """Declares the step that gives a machine its first config. It takes a node, triggers and a reason to rerun."""
    tied: Container[str] = ()
    """The Nodes that have a providerID."""

    async def before_new_server(self, name: str) -> None:
        """Deletes a Node that is tied to the old server, for which the cloud controller would keep looking."""
        if name in self.tied:
            session, _ = self.reach(name)
            await asyncio.to_thread(leave.delete_node, session, name)

    async def before_restart(self, name: str) -> None:
        """Drains the node before a change that restarts it."""
        session, target = self.reach(name)
        await asyncio.to_thread(maintenance.cordon_and_drain, session, target)
        await asyncio.to_thread(maintenance.forfeit_leadership, session, target)


@dataclass(repr=False)
class Source(ABC):
    """A kind of machine, such as OpenStack servers. The methods are in the order in which a run calls them."""

    kind: ClassVar[str]
    """The name in the source's traits."""
    empty_outputs: ClassVar[Mapping[str, Any]] = MappingProxyType({})
    """The source's outputs while no pool uses it. An output that is left out would be unknown in every preview."""
    parent: pulumi.Resource
    declaration: Declaration
    boots: dict[str, Boot]
    """What each of this source's pools boots."""
    nodes: list[Node]
    saved: SavedState
    is_recovering: bool

    @property
    def spec(self) -> ClusterSpec:
        return self.declaration.spec

    @abstractmethod
    def saved_machines(self, cluster_id: str) -> dict[str, str]:
        """Returns the nodes whose machines the state has, each with the generation that its machine was created for."""

    async def check_unused(self) -> None:
        """Runs in place of `check` if no pool uses the source. The state may still have its resources."""

    async def check(self) -> list[Problem]:
        """Checks the declaration against the source's API, before anything is created."""
        return []

    def fixed_settings(self) -> dict[str, str | None]:
        """Returns the settings that are fixed at creation, by input, except those that this preview does not know."""
        return {}

    def has_unsaved_machines(self) -> bool:
        """Returns whether a machine exists that the state may lack, such as one that a killed run created."""
        return False

    async def duplicate_clusters(self) -> list[Problem]:
        """Refuses a cluster of this name that the state does not know. It runs only if the state has no cluster."""
        return []

    async def require_current_state(self, cluster_id: str, *, restores: bool) -> None:
        """Raises if the source's own API shows that the state is an old copy. It needs no answer from the cluster."""

    @abstractmethod
    async def place(self, options: pulumi.ResourceOptions, cluster_id: str | None) -> Placement:
        """Declares the resources that give the nodes their addresses."""

    async def revoke(self, live: ObservedCluster | None) -> None:
        """Revokes the access that is no longer declared, and that `place` kept because a node might need it."""

    @abstractmethod
    def machine_spec(self, node: Node) -> MachineSpec: ...

    async def probe(self, live: ObservedCluster) -> ObservedCluster:
        """Adds what the source knows of its machines to the observed cluster."""
        return live

    async def check_added(self, added: Sequence[Node]) -> list[Problem]:
        """Checks that there is room for nodes that a run adds after its probe. `nodes` has them already."""
        return []

    async def place_added(self, added: Sequence[Node]) -> Placement:
        """Declares the resources that give those nodes their addresses. Only a pool with a `count` gets any."""
        raise NotImplementedError

    async def untracked(self, cluster_id: str, records: Mapping[str, Record], reachable: Container[str]) -> list[str]:
        """Names what the source's Node records show and the state lacks. It runs even if no pool uses the source."""
        joined = (name for name, step in self.saved.steps_of(cluster_id).items() if step.get("delete") == Verb.LEAVE)
        generations = dict.fromkeys(joined, "") | self.saved_machines(cluster_id)
        return staleness.lacking_nodes(generations, {name: records[name] for name in records if name in reachable})

    def losses(self, nodes: Iterable[Node]) -> list[Loss]:
        """Returns the data, such as volumes, that the update would delete. It runs even if no pool uses the source."""
        return []

    async def review(self, review: Review) -> list[Problem]:
        """Checks the plan against the source's machines."""
        return []

    async def findings(self) -> list[str]:
        """Reports what is wrong and what no update repairs."""
        return []

    def recovered_machines(self) -> set[str]:
        """Returns the names of the machines that a recovery has found, declared or not."""
        return {node.name for node in self.nodes}

    @abstractmethod
    async def server(self, node: Node, plan: NodePlan, user_data: str | None, guards: Guards) -> Server:
        """Declares the node's machine, and returns once it exists."""

    async def balance_workers(self) -> None:
        """Has the workers' load balancers use every node, before a roll with spares. Otherwise `finish` does that."""

    async def finish(self) -> None:
        """Declares the rest, once every declared node has joined and before workers are removed."""

    async def finish_unused(self) -> None:
        """Runs in place of `finish` if no pool uses the source."""

    async def discard_unsaved(self, names: Sequence[str]) -> None:
        """Deletes the machines of these former nodes, if a killed run has left them outside the state."""

    async def declare_destroy_check(
        self, launcher: Launcher, cluster_id: str | None, after: Sequence[pulumi.Resource]
    ) -> None:
        """Declares a step whose `delete` checks that a destroy can succeed. It depends on `after`."""
