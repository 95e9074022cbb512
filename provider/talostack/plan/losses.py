"""The pods and local volumes that work on a node would end for good, and the consent that this takes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from talostack.plan.local_volumes import Volume
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan
from talostack.spec.digest import short_digest
from talostack.spec.documents import dig

# The user sets this for one run, to what rollout.allowLoss takes, with commas between.
VARIABLE = "TALOSTACK_ALLOW_LOSS"
HELD = "a pod or a local volume would be lost without consent"
POOL, CONTROL_PLANE, DATA_VOLUME, DOWNGRADE = _DECLARED = ("pool/", "controlPlane/", "dataVolume/", "downgrade/")
_MOST_SUGGESTED = 10


@dataclass(frozen=True)
class Loss:
    node: str
    name: str
    """As rollout.allowLoss names it."""
    words: str
    mark: str
    """Stands for this very object in a confirmation, and for no later one of its name."""
    allowed: bool = False
    """By the input or the variable."""

    def __str__(self) -> str:
        return f"{self.node}: {self.words}"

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
    """Whether it is one of `declared_losses`, for which no `*` and no --yes stands."""
    return name.startswith(_DECLARED)


def pod_name(pod: str) -> str:
    return f"pod/{pod}"


def of_pod(node: str, pod: str, uid: str, why: str) -> Loss:
    return Loss(node, pod_name(pod), f"end the pod {pod}, {why}", short_digest(uid))


def of_volume(node: str, volume: Volume) -> Loss:
    words = f"wipe the local volume {volume.name} of the claim {volume.claim}"
    return Loss(node, f"volume/{volume.claim}", words, short_digest(volume.uid))


def job_gives_up(job: dict[str, Any], evicted: int) -> bool:
    """An eviction counts as a failure, unless the Job says otherwise. A CronJob makes another Job."""
    spec, rules = job["spec"], dig(job, "spec", "podFailurePolicy", "rules") or ()
    if any(
        owner.get("controller") and owner["kind"] == "CronJob" for owner in job["metadata"].get("ownerReferences", ())
    ):
        return False
    for rule in rules:
        if any(each["type"] == "DisruptionTarget" for each in rule.get("onPodConditions") or ()):
            if rule["action"] != "Count":
                return bool(rule["action"] != "Ignore")
            break
    failures = (dig(job, "status", "failed") or 0) + evicted
    return bool(spec.get("backoffLimitPerIndex") == 0 or failures > spec["backoffLimit"])


def drained_by(plan: Plan, live: ObservedCluster) -> set[str]:
    """Whether a node that is half in will reboot, only its step can tell."""
    names = {*plan.leaving, *(node.name for node in plan.nodes.values() if node.disrupts and not node.joins)}
    names |= {name for hop in plan.versions.steps for name in hop.talos}
    if plan.rotation.goes and plan.rotation.reboots:
        names |= {name for name, node in live.nodes.items() if node.talos}
    return names & live.nodes.keys()


def held_back(plan: Plan, held: Plan, live: ObservedCluster, blocked: Collection[str]) -> Plan:
    """What is done without consent. `held` is the same plan under a hold, and `blocked` are the nodes that lack it.

    No roll begins that could not end. But a dead node is still rebuilt or removed, as the cluster is short of it.
    """

    def repaired(names: Iterable[str], but: Collection[str] = blocked) -> tuple[str, ...]:
        silent = (name for name in names if name not in live.machines and name not in but)
        return tuple(name for name in silent if name not in live.nodes or not live.nodes[name].ready)

    rebuilt = {name: plan.nodes[name] for name in repaired(n.name for n in plan.nodes.values() if n.rebuilds)}
    # etcd takes no new member beside a dead one, so the join would only time out. The removal's step says why at once.
    joining = any(node.joins and node.control_plane for node in plan.nodes.values())
    return replace(
        held,
        nodes=held.nodes | rebuilt,
        leaving_control_planes=repaired(plan.leaving_control_planes, () if joining else blocked),
        leaving_workers=repaired(plan.leaving_workers),
        # A hold refuses a removal at once. This one is refused at the end of the run.
        problems=tuple(each for each in held.problems if each.path != ("rollout",)),
    )


def listing(losses: Iterable[Loss]) -> str:
    return "".join(f"\n  - {each}" for each in losses)


def ways_out(losses: Sequence[Loss], *, program_runs: bool = True) -> str:
    names = list(dict.fromkeys(each.name for each in losses))
    if len(names) > _MOST_SUGGESTED:
        names = sorted({f"{name.rpartition('/')[0]}/*" for name in names})[:_MOST_SUGGESTED]
    variable = f"{VARIABLE}={','.join(names)}"
    others = ", list them in rollout.allowLoss, or confirm them when `talostack converge` asks" * program_runs
    return f"Save what you need, and delete them. Or consent to the loss: run again with {variable}{others}."


def refusal(losses: Sequence[Loss], *, program_runs: bool = True) -> str:
    return f"It takes your consent to:{listing(losses)}\n{ways_out(losses, program_runs=program_runs)}"
