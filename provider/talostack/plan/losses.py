"""Finds what a run would destroy, and asks for consent.

Work on a node may end pods and wipe local volumes. The declaration itself may ask for a loss too, but so would a
truncated or outdated file. So a declared loss needs a consent that gives its full name.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from talostack import codec
from talostack.machineconfig import labels
from talostack.messages import first_few
from talostack.plan.local_volumes import Volume
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import DesiredCluster, Plan
from talostack.spec import versions
from talostack.spec.digest import short_digest
from talostack.spec.documents import dig

# The user sets this for one run, to entries as in rollout.allowLoss, separated by commas.
VARIABLE = "TALOSTACK_ALLOW_LOSS"
HELD = "a pod or a local volume would be lost without consent"
POOL, CONTROL_PLANE, DATA_VOLUME, DOWNGRADE = _DECLARED = ("pool/", "controlPlane/", "dataVolume/", "downgrade/")
_MOST_SUGGESTED = 10
_MOST_NAMED = 3


@dataclass(frozen=True)
class Loss:
    node: str
    name: str
    """As rollout.allowLoss names it."""
    description: str = field(metadata=codec.key("words"))
    mark: str
    """Identifies this object in a confirmation, so that a later object of the same name is not covered."""
    allowed: bool = False
    """Whether rollout.allowLoss or the variable covers it."""

    def __str__(self) -> str:
        return f"{self.node}: {self.description}"

    @property
    def is_pod(self) -> bool:
        return self.name.startswith(pod_name(""))

    @property
    def is_declared(self) -> bool:
        return is_declared(self.name)

    @property
    def in_plan(self) -> str:
        return f"{self} ({'allowed' if self.allowed else 'needs consent'})"

    def under(self, patterns: Iterable[str]) -> "Loss":
        if self.is_declared:
            return replace(self, allowed=self.name in patterns)
        return replace(self, allowed=any(fnmatchcase(self.name, pattern) for pattern in patterns))


def is_declared(name: str) -> bool:
    """Whether the declaration asks for the loss. Neither `*` nor --yes covers those."""
    return name.startswith(_DECLARED)


def pod_name(pod: str) -> str:
    return f"pod/{pod}"


def of_pod(node: str, pod: str, uid: str, why: str) -> Loss:
    return Loss(node, pod_name(pod), f"end the pod {pod}, {why}", short_digest(uid))


def of_volume(node: str, volume: Volume) -> Loss:
    description = f"wipe the local volume {volume.name} of the claim {volume.claim}"
    return Loss(node, f"volume/{volume.claim}", description, short_digest(volume.uid))


def job_gives_up(job: dict[str, Any], evicted: int) -> bool:
    """Whether the evictions would fail the Job for good. A CronJob's Job does not count, as another follows."""
    spec, rules = job["spec"], dig(job, "spec", "podFailurePolicy", "rules") or ()
    owners = job["metadata"].get("ownerReferences", ())
    if any(owner.get("controller") and owner["kind"] == "CronJob" for owner in owners):
        return False
    for rule in rules:
        if any(each["type"] == "DisruptionTarget" for each in rule.get("onPodConditions") or ()):
            if rule["action"] != "Count":
                return bool(rule["action"] != "Ignore")
            break
    failures = (dig(job, "status", "failed") or 0) + evicted
    return bool(spec.get("backoffLimitPerIndex") == 0 or failures > spec["backoffLimit"])


def drained_by(plan: Plan, live: ObservedCluster) -> set[str]:
    """Returns the nodes that the plan drains, except joining ones: only their steps know if they reboot."""
    names = {*plan.leaving, *(node.name for node in plan.nodes.values() if node.disrupts and not node.joins)}
    # A server that is gone has taken its pods and volumes with it.
    names -= {node.name for node in plan.nodes.values() if node.repair and node.repair.is_gone}
    names |= plan.versions.reboots
    if plan.rotation.proceeds and plan.rotation.reboots:
        names |= {name for name, node in live.nodes.items() if node.talos}
    return names & live.nodes.keys()


def held_back(plan: Plan, held: Plan, live: ObservedCluster, blocked: Collection[str]) -> Plan:
    """Returns the part of the plan that may run without consent.

    `held` is the same plan under a hold, and `blocked` are the nodes that lack consent. No rollout starts that could
    not finish. A dead node is still rebuilt or removed, because the cluster is already running without it.
    """

    def repaired(names: Iterable[str], excluding: Collection[str] = blocked) -> tuple[str, ...]:
        unreachable = (name for name in names if name not in live.machines and name not in excluding)
        return tuple(name for name in unreachable if name not in live.nodes or not live.nodes[name].ready)

    rebuilt = {name: plan.nodes[name] for name in repaired(n.name for n in plan.nodes.values() if n.rebuilds)}
    rebuilt |= {n: node.postponed(HELD) for n, node in held.nodes.items() if node.repair and n in blocked}
    # etcd accepts no new member beside a dead one, so the join would time out. The removal fails at once instead, and
    # says why.
    joining = any(node.joins and node.control_plane for node in plan.nodes.values())
    return replace(
        held,
        nodes=held.nodes | rebuilt,
        leaving_control_planes=repaired(plan.leaving_control_planes, () if joining else blocked),
        leaving_workers=repaired(plan.leaving_workers),
        # A hold refuses a removal at once. This one is refused at the end of the run.
        problems=tuple(each for each in held.problems if each.path != ("rollout",)),
    )


def listing(losses: Iterable[Loss | str]) -> str:
    return "".join(f"\n  - {each}" for each in losses)


def refusal(losses: Sequence[Loss], *, program_runs: bool = True) -> str:
    names = list(dict.fromkeys(each.name for each in losses))
    if len(names) > _MOST_SUGGESTED:
        names = sorted({f"{name.rpartition('/')[0]}/*" for name in names})[:_MOST_SUGGESTED]
    ways = f"{VARIABLE}={','.join(names)}"
    if program_runs:
        ways += ", list them in rollout.allowLoss, or confirm them when `talostack converge` asks"
    fix = f"Save what you need, and delete them. Or consent to the loss: run again with {ways}."
    return f"The run needs your consent to:{listing(losses)}\n{fix}"


def declared_by(desired: DesiredCluster, plan: Plan, live: ObservedCluster) -> list[Loss]:
    """Returns the losses that the declaration asks for, except a downgrade that is held back."""
    leaving = (name for name in plan.leaving_control_planes if name not in plan.spares.names)
    removed = [declared_loss([name], CONTROL_PLANE + name, "remove a control plane") for name in leaving]
    return [*removed, *_emptied_pools(desired, plan, live), *downgrades(desired, plan, live)]


def downgrades(desired: DesiredCluster, plan: Plan, live: ObservedCluster) -> list[Loss]:
    moved = plan.versions.reboots | {name for name, node in plan.nodes.items() if node.disrupts and not node.boot}
    free = [node.name for node in desired.nodes if not node.hold]
    ahead = [n for n in free if any(_runs_newer_kubernetes(live, n, each) for each in plan.versions.kubernetes_steps)]
    return [*_talos_downgrades(desired, live, moved), *_kubernetes_downgrade(desired, live, ahead)]


def unused_consents(
    entries: Iterable[str], desired: DesiredCluster, live: ObservedCluster, found: Iterable[Loss]
) -> list[str]:
    """Returns the entries of rollout.allowLoss that cover nothing, not even a downgrade that is held back."""
    every = [node.name for node in desired.nodes]
    due = (*found, *_talos_downgrades(desired, live, every), *_kubernetes_downgrade(desired, live, every))
    names = {each.name for each in due}
    return [entry for entry in entries if is_declared(entry) and entry not in names]


def declared_refusal(missing: Sequence[Loss]) -> str:
    names = list(dict.fromkeys(each.name for each in missing))
    return (
        f"The update needs your consent by name (--yes is not enough) to:{listing(missing)}\n"
        "No node or volume was changed. If that is not what you meant, correct the declaration. If it is:\n"
        f"  - add this under rollout: allowLoss: [{', '.join(names)}]\n"
        f"  - or run once with {VARIABLE}={','.join(names)}\n"
        f"  - or, with a cluster.yaml, give `talostack converge` --allow-loss {','.join(names)}, or answer its question"
    )


def declared_loss(nodes: Sequence[str], name: str, description: str) -> Loss:
    return Loss(first_few(nodes, _MOST_NAMED), name, description, short_digest(name))


def _emptied_pools(desired: DesiredCluster, plan: Plan, live: ObservedCluster) -> Iterator[Loss]:
    leaving = defaultdict(list)
    for name in sorted(set(plan.leaving_workers) - plan.spares.names):
        leaving[live.nodes[name].labels.get(labels.POOL, "unknown")].append(name)
    for pool in sorted(leaving.keys() - {node.labels.get(labels.POOL) for node in desired.nodes if not node.spare}):
        yield declared_loss(leaving[pool], POOL + pool, f"empty the pool {pool}")


def _talos_downgrades(desired: DesiredCluster, live: ObservedCluster, among: Collection[str]) -> Iterator[Loss]:
    downgraded = defaultdict(list)
    for declared in (each for each in desired.nodes if each.name in among and each.name in live.nodes):
        machine = live.machines.get(declared.name)
        if _is_newer(machine.version if machine else live.nodes[declared.name].talos, declared.software.version):
            downgraded[declared.software.version].append(declared.name)
    for version, names in sorted(downgraded.items()):
        yield declared_loss(names, f"{DOWNGRADE}talos/{version}", f"downgrade Talos to {version}")


def _kubernetes_downgrade(desired: DesiredCluster, live: ObservedCluster, among: Iterable[str]) -> Iterator[Loss]:
    version = desired.kubernetes
    if names := [name for name in among if _runs_newer_kubernetes(live, name, version)]:
        yield declared_loss(names, f"{DOWNGRADE}kubernetes/{version}", f"downgrade Kubernetes to {version}")


def _runs_newer_kubernetes(live: ObservedCluster, name: str, version: str) -> bool:
    machine = live.machines.get(name)
    running = (machine.config.kubelet_version, *machine.config.control_plane_versions) if machine else ()
    return any(_is_newer(each, version) for each in running)


def _is_newer(running: str | None, declared: str) -> bool:
    return bool(running and versions.parse(running) > versions.parse(declared))
