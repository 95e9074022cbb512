"""Decides which of etcd's members to defragment, and whether that may start now."""

from collections.abc import Collection

from talostack.plan.etcd import DEFAULT_QUOTA, Etcd, EtcdMember

# The unused share of the file from which it is worth blocking a member, and the least share of the quota to free.
_WASTEFUL, _LEAST_GAIN = 0.45, 0.05
# Close to the quota, a smaller gain will do.
_GAIN_WHEN_NEARLY_FULL = 0.1


def in_order(etcd: Etcd, held: Collection[str]) -> list[EtcdMember]:
    """Returns the members without a hold, the leader last. The order is fixed, so a second run meets the first."""
    return sorted((each for each in etcd.members if each.name not in held), key=lambda each: each.is_leader)


def due(etcd: Etcd, held: Collection[str]) -> list[EtcdMember]:
    """Returns the members that are worth defragmenting, in order."""
    return [each for each in in_order(etcd, held) if _is_worth_it(each, is_alone=len(etcd.members) == 1)]


def _is_worth_it(member: EtcdMember, *, is_alone: bool) -> bool:
    waste, quota = member.size - member.in_use, member.quota or DEFAULT_QUOTA
    if member.is_nearly_full and waste >= quota * _GAIN_WHEN_NEARLY_FULL:
        return True
    # The whole API waits for a lone member, so it is defragmented only to keep it from getting full.
    return not is_alone and waste >= max(member.size * _WASTEFUL, min(quota, DEFAULT_QUOTA) * _LEAST_GAIN)


def why_not(etcd: Etcd) -> str | None:
    """Returns why no member may be blocked now, or None."""
    if etcd.alarms:
        return f"etcd has raised the alarm {', '.join(etcd.alarms)}"
    if not etcd.members:
        return "no control plane lists etcd's members"
    return next((f"the etcd member {each.name} is not healthy" for each in etcd.members if not each.votes), None)
