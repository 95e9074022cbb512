"""Decides whether a node may go down or leave. Each `why_not` function returns the reason, or None."""

from collections.abc import Collection, Iterable

from talostack.machineconfig.labels import POOL
from talostack.plan.observed import KubeNode, Member
from talostack.plan.waves import MaxUnavailable


def quorum(voters: int) -> int:
    return voters // 2 + 1


def why_not_stop(target: str, members: Collection[Member], healthy: Collection[str]) -> str | None:
    """Checks etcd's quorum for a reboot. `healthy` holds member ids."""
    own = next((member for member in members if member.name == target), None)
    others = [member for member in members if member != own]
    if own is None or not others:
        # The node is no member, or the only one, so waiting cannot protect quorum.
        return None
    if own.id in healthy and (reason := trouble(others, healthy)):
        return reason
    # A member that seems unhealthy may only have been slow to reply, and still be needed for quorum.
    voters = [member for member in members if not member.learner]
    if sum(member.id in healthy for member in voters if member != own) < quorum(len(voters)):
        return trouble(others, healthy) or f"etcd has {len(members)} members, and would lose quorum without {target}"
    return None


def why_not_remove(target: Member, members: Collection[Member], healthy: Collection[str]) -> str | None:
    """Checks the membership that would result. So a dead member may leave when a healthy one may not."""
    others = [member for member in members if member != target]
    voters = [member for member in members if not member.learner]
    if not any(not member.learner for member in others):
        return f"{target.name} is the last etcd member"
    if sum(member.id in healthy for member in voters) < quorum(len(voters)):
        return "etcd has no quorum"
    return trouble(others, healthy) if target.id in healthy and not target.learner else None


def trouble(members: Iterable[Member], healthy: Collection[str]) -> str | None:
    for member in members:
        if member.id not in healthy or member.learner:
            state = "still joining" if member.learner else "not healthy"
            return f"the etcd member {member.name or member.address} is {state}, so quorum is at risk"
    return None


def expects_ready(nodes: Iterable[KubeNode], has_cni: bool) -> bool:
    """Whether nodes can be Ready at all. They cannot until the user has installed their own CNI."""
    return has_cni or any(node.ready for node in nodes)


def serving(node: KubeNode, ready_expected: bool) -> bool:
    return bool(node.ready) if ready_expected else node.ready is not None


def why_not_cordon(target: KubeNode, nodes: Collection[KubeNode], limits: MaxUnavailable, has_cni: bool) -> str | None:
    """Checks the limit on unavailable nodes. `nodes` are those that are meant to serve."""
    ready_expected = expects_ready(nodes, has_cni)
    if not serving(target, ready_expected):
        return None
    peers = (node for node in nodes if node.control_plane == target.control_plane and node.name != target.name)
    pool = limits.group(target.labels.get(POOL, ""))
    peers = (node for node in peers if limits.group(node.labels.get(POOL, "")) == pool)
    out = sorted(node.name for node in peers if node.maintenance or not serving(node, ready_expected))
    if len(out) < (1 if target.control_plane else limits.of(pool)):
        return None
    limit = f"the limit of the pool {pool} is reached" if pool else "rollout.maxUnavailable is reached"
    limit = "control planes go one at a time" if target.control_plane else limit
    return f"{', '.join(out)} {'is' if len(out) == 1 else 'are'} out of service, and {limit}"
