"""The component's part of `talostack recover`: it declares what exists, and leaves all work to the next update."""

from collections.abc import Iterator, Sequence, Set

import pulumi

from talostack.backup.steps import recovery
from talostack.backup.steps.recovery import Recovery
from talostack.errors import TalostackError
from talostack.machineconfig import trust
from talostack.nodes import tasks
from talostack.nodes.reporting import HALF_RECOVERED
from talostack.nodes.waiting import contact_of
from talostack.plan import diagnosis, fixed, key_rotation, rotation
from talostack.plan.node_plan import NodePlan
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import DesiredCluster, Plan
from talostack.plan.version_plan import VersionPlan
from talostack.resources import commands
from talostack.resources.saved_state import SavedState
from talostack.resources.tracked import TrackedComponent
from talostack.resources.values import created, known
from talostack.spec import bundle
from talostack.spec.children import Child, Verb
from talostack.spec.cluster import ClusterSpec
from talostack.spec.problems import Problem, Refused
from talostack.spec.spares import has_spare_name


def require_finished(name: str, saved: SavedState) -> None:
    """Refuses a half-recovered state, in which an update would replace the secrets that are set aside."""
    if Child.BEFORE_RECOVERY.of(Child.SECRETS.of(name)) in saved.children:
        raise TalostackError(HALF_RECOVERED)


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
    for pool in (name for name, each in spec.pools.items() if each.traits.in_container and not given.has_state):
        fix = "Put any copy of the state in place, however old, and recover that"
        yield Problem((), f"the pool {pool} is of pods, which cannot be recovered into an empty stack", fix)


def require_expected(given: Recovery, error: BaseException | None) -> None:
    """Raises unless the user expects the cluster to be down. Only a reachable one proves that the CAs are right."""
    if contact_of(error) is diagnosis.Contact.UNTRUSTED:
        raise _outdated(given)
    if not given.is_down:
        raise TalostackError(
            f"The cluster does not answer ({error}). Check the allowlists. If it has lost etcd's quorum, "
            "recover with --cluster-is-down, and then run `talostack restore`."
        )


def idle_plan(
    given: Recovery,
    desired: DesiredCluster,
    plan: Plan,
    live: ObservedCluster | None,
    present: Sequence[str],
    undeclared: Set[str],
) -> Plan:
    """Returns a plan without work for the `present` nodes, whose machines exist. `undeclared` machines are refused."""
    nodes = {node.name: NodePlan(node.name, node.control_plane) for node in desired.nodes}
    if live is None and not given.is_down:
        raise TalostackError("The way to the cluster is not known. Check the credential, and the declaration.")
    if given.unfinished and (live is None or _trusts_any(live, given.unfinished)):
        raise TalostackError(
            "The state has a CA whose rotation has not ended, and a recovery would lose its key. Let an update end "
            "the rotation, or give a backup from after its end."
        )
    if live and any(rotation.refusals(desired.nodes, live)):
        raise _outdated(given)
    if live and (problems := list(key_rotation.refusals(desired.nodes, desired.rotation.kinds, live))):
        raise Refused(problems)
    # Only the cluster can tell that a machine or a pod has left it.
    unseen = () if live else {name for name in given.nodes if not has_spare_name(name)} - nodes.keys()
    if lacking := sorted({*plan.leaving, *undeclared, *unseen}):
        raise TalostackError(
            f"The cluster has {', '.join(lacking)}, which the declaration lacks. Declare every node for the recovery, "
            "and remove any afterwards."
        )
    return Plan(nodes, VersionPlan(plan.versions.running), first=(tuple(present),))


def _trusts_any(live: ObservedCluster, certificates: list[str]) -> bool:
    trusted = (seen.config.trust(kind).accepted for seen in live.machines.values() for kind in trust.TITLES)
    return any(set(each) & set(certificates) for each in trusted)


async def declare_end(component: TrackedComponent, *, is_recovery: bool) -> None:
    """Declares the marker of a finished recovery.

    A recovery declares it last, and every later run first, so that no run mistakes a half-recovered state for a whole
    one.
    """
    launcher, reason = commands.Launcher.without_id(component, component.name), recovery.REASON if is_recovery else None
    launcher.install(is_recovery=is_recovery)
    step = launcher.step(Child.RECOVERED.of(component.name), Verb.END_RECOVERY, tasks.Progress(), reason=reason)
    await created(step.create)
    if pulumi.runtime.is_dry_run() and not is_recovery and not await known(step.id):
        raise TalostackError(HALF_RECOVERED)
