"""What every run does first: check the inputs, settle the secrets, take the lease, and give the nodes addresses."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pulumi

from talostack.backup.resources import recovery
from talostack.backup.steps.recovery import Recovery
from talostack.certificates.key_resources import KeyManager
from talostack.certificates.resources import CaManager, CaState
from talostack.component import protection
from talostack.component.creation import CreationState
from talostack.component.resolved import ClusterKind, ResolvedCluster, Status
from talostack.component.run_guard import RunGuard
from talostack.component.shown_plan import ShownPlan
from talostack.plan.binding import Shown
from talostack.plan.fixed import problems_of_a_new_cluster
from talostack.plan.losses import Loss
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan
from talostack.plan.rescue import Rescue
from talostack.preflight import checks
from talostack.resources.saved_state import SavedState
from talostack.resources.tracked import TrackedComponent
from talostack.sources.table import Sources
from talostack.spec import versions
from talostack.spec.checks import TALOS_VERSION
from talostack.spec.children import Child
from talostack.spec.nodes import NodeSet
from talostack.spec.parse import Declaration
from talostack.spec.problems import Problem

_CONTRACT = ("talos", "configContract")


@dataclass(repr=False)
class Run:
    """One Construct of a cluster or a pool. Each phase adds what it learns, in the order of these fields."""

    cluster: ResolvedCluster
    creation: CreationState
    guard: RunGuard
    shown: ShownPlan
    ca_manager: CaManager | None
    """None unless a CA's generation has been raised."""
    key_manager: KeyManager | None
    """The same for the API servers' keys."""
    needs: Sequence[pulumi.Resource]
    """The user's resources that the inputs came from. A destroy keeps them until our last `delete` has run."""
    restores: bool

    live: ObservedCluster | None = None
    """None if the cluster is new or unreachable."""
    rescue: Rescue = field(default_factory=Rescue)
    lacks_floating_ip: bool = False
    """Whether the only endpoint is a floating IP that the certificates lack. An update adds it."""

    held: str | None = None
    """Why no disruptive work may start."""
    plan: Plan = field(init=False)
    work: Plan = field(init=False)
    """What this run carries out: the plan, except in a recovery."""

    losses: Sequence[Loss] = ()
    refused: Sequence[Loss] = ()
    """The losses that lack consent, and so hold the disruptive work back."""
    findings: Sequence[str] = ()
    to_show: Shown = field(default_factory=Shown)
    status: Status | None = None
    """How the cluster stands at the end. None in a preview that plans work."""

    def observed(self, live: ObservedCluster) -> None:
        """Records a probe's result, and switches to the CAs and keys that the nodes use."""
        cas = self.ca_manager.as_observed(live) if self.ca_manager else self.cluster.cas.as_observed(live)
        self.live = live
        # A new ResolvedCluster renders every config again.
        if cas is not self.cluster.cas:
            self.cluster = replace(self.cluster, cas=cas)
        if self.key_manager:
            self.cluster = replace(self.cluster, keys=self.key_manager.as_observed(live))
        raised = max((each.config.raised_etcd_quota for each in live.machines.values()), default=0)
        if raised > self.cluster.raised_etcd_quota:
            self.cluster = replace(self.cluster, raised_etcd_quota=raised)

    def make_plan(self) -> None:
        self.held = self.cluster.why_held(self.live)
        self.plan = self.work = self.cluster.plan(self.live, self.held)


async def prepare(
    kind: ClusterKind,
    component: TrackedComponent,
    declaration: Declaration,
    needs: list[pulumi.Resource],
    cas: CaState,
    given: Recovery | None,
    restoring_id: str | None,
) -> Run:
    """`given` is set in a recovery, and `restoring_id` names the cluster that a restore is for."""
    spec, saved = declaration.spec, await SavedState.of(component, component.stack)
    nodes = NodeSet.declared(spec)
    sources = Sources(component, declaration, nodes, saved, is_recovering=bool(given))
    creation = CreationState(component, declaration, saved, sources, given)
    if not given:
        recovery.require_finished(component.name, saved)
    if kind.owns_control_plane and declaration.trusts(("name",), ("deletionProtection",)):
        await protection.lift(component, spec, saved)

    checked = await _check(creation, nodes, sources)
    assert checked.renderer
    await creation.declare_settings()
    identity, ca_manager = await creation.declare_identity(checked.renderer.contract), None
    restores = identity is not None and identity.cluster_id == restoring_id
    if identity and not given:
        if identity.recovered:
            await recovery.declare_end(component, is_recovery=False)
        await sources.require_current_state(identity.cluster_id, restores=restores)
        if kind.owns_control_plane:
            ca_manager = await CaManager(component, declaration, identity, creation.destroy_marker).declare()
    key_manager = None
    if identity and kind.owns_control_plane:
        contract, marker = checked.renderer.contract, creation.destroy_marker
        key_manager = await KeyManager(component, declaration, identity, contract, saved, marker).declare()
    guard = RunGuard(kind, creation, identity, ca_manager.histories if ca_manager else ())
    if not restores:  # The command takes the lease itself, once the cluster is back.
        await guard.before_cloud()

    # Children do not inherit the component's dependencies, and a destroy must keep the user's network until they go.
    options = pulumi.ResourceOptions(parent=component, depends_on=needs)
    placement = await sources.place(options, identity.cluster_id if identity else None)
    component.vital = placement.vital
    cluster = kind(
        component, declaration, saved, nodes, checked.renderer, checked.configs, sources, placement, identity, cas
    )
    return Run(cluster, creation, guard, await ShownPlan.of(component), ca_manager, key_manager, needs, restores)


async def _check(creation: CreationState, nodes: NodeSet, sources: Sources) -> checks.Preflight:
    """Raises every problem of the declaration at once, before anything is created in the cloud."""
    declaration, given = creation.declaration, creation.recovery
    spec, asked = declaration.spec, checks.contract_for(declaration.spec)
    problems = list(recovery.objections(spec, given)) if given else []

    async def offline() -> checks.Preflight:
        # A contract that comes from a placeholder must not be saved.
        contract = await creation.declare_contract(asked) if declaration.trusts(TALOS_VERSION, _CONTRACT) else asked
        if spec.talos.config_contract not in (None, contract):
            cause = f"the cluster was created with {contract}, and another contract would change its defaults"
            problems.append(Problem(_CONTRACT, cause, "Put it back, or leave it out"))
        elif versions.series(contract) > versions.series(spec.talos_versions[0]) and not spec.talos.config_contract:
            cause = f"Talos {spec.talos_versions[0]} cannot read this cluster's configs, whose contract is {contract}"
            problems.append(Problem(TALOS_VERSION, cause, f"Use Talos {contract} or later in every pool"))
        return await asyncio.to_thread(checks.preflight, declaration, contract, nodes)

    result, of_sources = await asyncio.gather(offline(), sources.check())
    has_machines = given or creation.sources_in_use or sources.with_unsaved_machines()
    # A renamed component has no creation state under its new name, but its steps are named after the cluster.
    if not (has_machines or creation.saved.may_have(Child.BOOTSTRAP.of(spec.name))):
        problems += problems_of_a_new_cluster(declaration)
    creation.report([*result.problems, *sorted(declaration.reliable([*problems, *of_sources]), key=str)])
    return result
