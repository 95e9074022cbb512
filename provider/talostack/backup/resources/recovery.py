"""The component's side of `talostack recover`: it declares what exists, and leaves all work to the next update."""

from collections.abc import Iterator

import pulumi

from talostack.backup.steps import recovery
from talostack.backup.steps.recovery import Recovery
from talostack.component.creation import CreationState
from talostack.component.resolved import ResolvedCluster
from talostack.errors import TalostackError
from talostack.machineconfig import trust
from talostack.nodes import tasks
from talostack.plan import diagnosis, fixed, rotation
from talostack.plan.node_plan import NodePlan
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan
from talostack.plan.version_plan import VersionPlan
from talostack.resources import commands
from talostack.resources.values import known, made
from talostack.spec import bundle
from talostack.spec.cluster import ClusterSpec
from talostack.spec.pools import PODS
from talostack.spec.problems import Problem


def require_whole(pins: CreationState) -> None:
    """First of all, since an update would make new secrets in the place of those that are set aside."""
    if pins.recovery is None and f"{pins.resource_name}-secrets{recovery.SET_ASIDE}" in pins.saved.children:
        raise TalostackError(recovery.UNFINISHED)


def _outdated(given: Recovery) -> TalostackError:
    if not given.identity.bundle:
        return TalostackError("The nodes do not have the CAs of joinToken. Give the cluster's latest.")
    if given.from_backup:
        return TalostackError(
            "The nodes do not have the backup's CAs. If a CA was rotated since it was taken, give a newer backup."
        )
    return TalostackError(
        "The nodes do not have this state's CAs, so a CA was rotated since, and the recovery needs a backup from "
        "after that. Take one where the latest state is, and run `talostack recover FILE`."
    )


def objections(spec: ClusterSpec, given: Recovery) -> Iterator[Problem]:
    yield from fixed.changed(given.settings, fixed.fixed_settings(spec))
    if spec.talos.secrets_bundle and not bundle.same(spec.talos.secrets_bundle, given.identity.bundle):
        yield Problem(("talos", "secretsBundle"), "it is not today's bundle", "Leave it out, or give that one")
    for pool in () if given.has_state else spec.pools_of(PODS):
        fix = "Put any copy of the state in place, however old, and recover that"
        yield Problem((), f"the pool {pool} is of pods, which cannot be recovered into an empty stack", fix)


def require_explanation(given: Recovery, silence: TalostackError) -> None:
    """Only a cluster that answers proves that the recovery has its CAs."""
    if diagnosis.classify(str(silence)) is diagnosis.Contact.UNTRUSTED:
        raise _outdated(given)
    if not given.is_down:
        raise TalostackError(
            f"The cluster does not answer ({silence}). Check the allowlists. If it has lost etcd's quorum, "
            "recover with --cluster-is-down, and then run `talostack restore`."
        )


def idle_plan(blueprint: ResolvedCluster, plan: Plan, live: ObservedCluster | None) -> Plan:
    """It has the nodes whose machines exist, and no work."""
    given = blueprint.recovery
    assert given
    if live is None and not given.is_down:
        raise TalostackError("The way to the cluster is not known. Check the credential, and the declaration.")
    if given.unfinished and (live is None or _trusts_any(live, given.unfinished)):
        raise TalostackError(
            "The state has a CA whose rotation has not ended, and a recovery would lose its key. Let an update end "
            "the rotation, or give a backup from after its end."
        )
    if live and any(rotation.refusals(blueprint.goal.nodes, live)):
        raise _outdated(given)
    # Only the cluster can tell that a machine or a pod has left it.
    unseen = () if live else set(given.nodes) - blueprint.nodes.keys()
    if strays := sorted({*plan.leaving, *blueprint.sources.undeclared_machines(), *unseen}):
        raise TalostackError(
            f"The cluster has {', '.join(strays)}, which the declaration lacks. Declare every node for the recovery, "
            "and remove any afterwards."
        )
    nodes = {name: NodePlan(name, node.is_control_plane) for name, node in blueprint.nodes.items()}
    present = tuple(name for name, node in blueprint.nodes.items() if blueprint.sources.of(node).has_machine(node))
    return Plan(nodes, VersionPlan(plan.versions.running), first=(present,))


def _trusts_any(live: ObservedCluster, certificates: list[str]) -> bool:
    trusted = (seen.config.trust(kind).accepted for seen in live.machines.values() for kind in trust.TITLES)
    return any(set(each) & set(certificates) for each in trusted)


async def end(pins: CreationState) -> None:
    """A recovery declares this last, and every later run first. So none takes a half-filled state for the whole."""
    step = commands.step(
        f"{pins.resource_name}-recovered",
        recovery.ENDED,
        tasks.Progress(),
        parent=pins.parent,
        launcher=commands.Launcher.before_birth(pins.resource_name),
        reason=recovery.REASON if pins.recovery else None,
    )
    await made(step.create)
    if pulumi.runtime.is_dry_run() and pins.recovery is None and not await known(step.id):
        raise TalostackError(recovery.UNFINISHED)
