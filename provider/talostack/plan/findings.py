"""Decides what in an observation needs attention. `status`, `check`, /readyz and the alerts all report these."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

from talostack import codec
from talostack.plan import canary_record, canary_wording, etcd, safety
from talostack.plan.etcd import EtcdMember
from talostack.plan.observation import Backups, Observation, ObservedNode
from talostack.plan.room import size_text


class Kind(enum.StrEnum):
    """The values are the label `kind` of a metric, which users' alerts match."""

    KUBERNETES_SILENT = "kubernetes-silent"
    TALOS_SILENT = "talos-silent"
    MONITOR_STUCK = "monitor-stuck"
    NODE_DOWN = "node-down"
    HELD_NODE_DOWN = "held-node-down"
    NODE_UNREACHABLE = "node-unreachable"
    ETCD_NO_QUORUM = "etcd-no-quorum"
    ETCD_MEMBER_DOWN = "etcd-member-down"
    ETCD_ALARM = "etcd-alarm"
    ETCD_NEARLY_FULL = "etcd-nearly-full"
    BACKUP_STALE = "backup-stale"
    REPAIR_FAILED = "repair-failed"
    REPAIR_STOPPED = "repair-stopped"
    CANARY_FAILED = "canary-failed"
    TASK_FAILED = "task-failed"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    subject: str
    """The node, member, alarm or task that it is about. Empty if it is about the whole cluster."""
    message: str

    @property
    def is_fault(self) -> bool:
        """False if the cluster still does all that its owner expects of it."""
        return self.kind not in (Kind.HELD_NODE_DOWN, Kind.ETCD_NEARLY_FULL)


def of(seen: Observation) -> list[Finding]:
    nodes = filter(None, (_of_node(seen, node) for node in seen.nodes.values()))
    cluster = [*_of_contact(seen), *_of_quorum(seen), *_of_space(seen)]
    return [*cluster, *nodes, *_of_canaries(seen), *_of_backups(seen.backup)]


def state_of(seen: Observation, node: ObservedNode) -> str:
    """Returns `ready`, `maintenance`, `held`, `dead`, `not-ready`, `unreachable` or `unknown`."""
    if node.down_for is None and node.answers is not False:
        return "unknown" if seen.kubernetes_problem else "maintenance" if node.in_maintenance else "ready"
    if node.in_maintenance or node.held:
        return "maintenance" if node.in_maintenance else "held"
    if node.down_for is None:
        return "unreachable"
    return "dead" if node.answers is False else "not-ready"


def span(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"


def _of_contact(seen: Observation) -> Iterator[Finding]:
    advice = "`talostack doctor` names the broken link."
    if problem := seen.kubernetes_problem:
        who = "The cluster" if seen.talos_problem else "The Kubernetes API"
        yield Finding(Kind.KUBERNETES_SILENT, "", f"{who} does not answer ({problem}). {advice}")
    if problem := seen.talos_problem:
        yield Finding(Kind.TALOS_SILENT, "", f"The Talos API does not answer ({problem}). {advice}")


def _of_node(seen: Observation, node: ObservedNode) -> Finding | None:
    if (state := state_of(seen, node)) in ("ready", "maintenance", "unknown"):
        return None
    if node.down_for is None:
        facts = ["does not answer on the Talos API"]
    else:
        facts = [f"is not Ready (for {span(node.down_for)})" if node.kube else "has no Node"]
        facts += ["does not answer on the Talos API"] if node.answers is False else []
    message = f"{node.name} {', and '.join(facts)}."
    if node.kube and node.down_for is not None and node.answers is not False:
        message += f" Kubernetes says: {node.kube.not_ready_because.rstrip('.')}."
    if node.kube and node.kube.maintenance:
        message += " An update took it out of service."
    if state == "held":
        return Finding(Kind.HELD_NODE_DOWN, node.name, f"{message} It has a hold, so Talostack leaves it alone.")
    return Finding(Kind.NODE_UNREACHABLE if state == "unreachable" else Kind.NODE_DOWN, node.name, message)


def _of_quorum(seen: Observation) -> Iterator[Finding]:
    voters = [each for each in seen.etcd.members if not each.learner]
    healthy, needed = sum(each.votes for each in voters), safety.quorum(len(voters))
    count = f"{healthy} of {len(voters)} members are healthy"
    # While Kubernetes answers there is a quorum, even if we cannot reach it. A lone member has no others to miss.
    if seen.kubernetes_problem and healthy < needed:
        if len(voters) > 1:
            advice = "Bring the control planes back, or run `talostack restore`."
            yield Finding(Kind.ETCD_NO_QUORUM, "", f"etcd has no quorum: {count}. {advice}")
        return
    risk = ", so one more failure loses the quorum" if healthy == needed else ""
    for member in voters:
        node = seen.nodes.get(member.name)
        if not (member.votes or (node and node.in_maintenance)):
            message = f"The etcd member {member.name} is not healthy. {count}{risk}."
            yield Finding(Kind.ETCD_MEMBER_DOWN, member.name, message)


def _of_space(seen: Observation) -> Iterator[Finding]:
    if seen.etcd.alarms:
        yield Finding(Kind.ETCD_ALARM, ", ".join(seen.etcd.alarms), etcd.advice(seen.etcd, seen.brake))
    if not seen.etcd.is_full:
        yield from (_nearly_full(each, each.quota) for each in seen.etcd.members if each.quota and each.is_nearly_full)


def _nearly_full(member: EtcdMember, quota: int) -> Finding:
    share = f"{member.size / quota:.0%} of its quota of {size_text(quota)}"
    message = f"etcd on {member.name} takes {share}, and {member.in_use / member.size:.0%} of that is in use."
    return Finding(Kind.ETCD_NEARLY_FULL, member.name, f"{message} At 100% Kubernetes takes no writes.")


def _of_canaries(seen: Observation) -> list[Finding]:
    try:
        canary = canary_record.decode(seen.annotations).pending
    except codec.BadRecord as error:
        return [Finding(Kind.CANARY_FAILED, "", str(error))]
    if not (canary and canary.failure):
        return []
    return [Finding(Kind.CANARY_FAILED, canary.node, canary_wording.of_failure(canary))]


def _of_backups(backups: Backups | None) -> Iterator[Finding]:
    if backups and backups.is_stale:
        fact = f"The newest scheduled backup is {span(backups.age)} old"
        fact = fact if backups.newest else "There is no scheduled backup"
        advice = "`talostack watch` takes them, and logs why one fails."
        yield Finding(Kind.BACKUP_STALE, "", f"{fact}, and one is due every {span(backups.interval)}. {advice}")
