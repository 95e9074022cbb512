"""Finds the roles to grant to the groups of `kubernetes.oidc.bindings`, and those to revoke."""

from collections.abc import Collection
from dataclasses import dataclass, field

from talostack.spec.oidc import EVERYWHERE, Oidc


@dataclass(frozen=True, order=True)
class Grant:
    group: str
    """With its prefix."""
    role: str
    namespace: str = ""
    """Empty for the whole cluster."""


@dataclass(frozen=True)
class Rbac:
    """The grants in Talostack's own bindings, and what a new binding can refer to."""

    grants: frozenset[Grant]
    roles: frozenset[str]
    namespaces: frozenset[str]


@dataclass(frozen=True)
class DesiredGrants:
    grants: frozenset[Grant] = frozenset()
    secret: bool = False
    """Whether the user marked a part of them secret, so that a plan may not name the groups."""


@dataclass(frozen=True)
class GrantPlan:
    grant: tuple[Grant, ...] = ()
    revoke: tuple[Grant, ...] = ()
    waiting: dict[Grant, str] = field(default_factory=dict)
    """The reason why each cannot be granted yet."""
    secret: bool = False
    kept: dict[Grant, str] = field(default_factory=dict)
    """The reason why each cannot be revoked yet."""

    @property
    def proceeds(self) -> bool:
        return bool(self.grant or self.revoke)

    def held(self, reason: str) -> "GrantPlan":
        waiting = dict.fromkeys(self.grant, reason) | self.waiting
        return GrantPlan(waiting=waiting, secret=self.secret, kept=dict.fromkeys(self.revoke, reason))


def declared(oidc: Oidc | None) -> frozenset[Grant]:
    if oidc is None:
        return frozenset()
    return frozenset(
        Grant(oidc.groups_prefix + each.group, each.role, "" if namespace == EVERYWHERE else namespace)
        for each in oidc.bindings
        for namespace in each.namespaces
    )


def plan_grants(desired: DesiredGrants | None, found: Rbac | None) -> GrantPlan:
    """`desired` is None if this preview does not know them, and `found` if the cluster has never had any."""
    if desired is None:
        return GrantPlan()
    has = found.grants if found else frozenset()
    missing = sorted(desired.grants - has)
    waiting = {each: reason for each in missing if found and (reason := _what_is_missing(each, found))}
    revoke = tuple(sorted(has - desired.grants))
    return GrantPlan(tuple(each for each in missing if each not in waiting), revoke, waiting, desired.secret)


def _what_is_missing(grant: Grant, found: Rbac) -> str | None:
    if grant.role not in found.roles:
        return "that ClusterRole does not exist"
    # Creating the namespace here would make the chart or program that owns it fail.
    return "that namespace does not exist" if grant.namespace and grant.namespace not in found.namespaces else None


def groups_by_binding(plan: GrantPlan, has: Collection[Grant]) -> dict[tuple[str, str], list[str]]:
    """Returns the groups that each changed binding is left with, by its role and namespace. Revocations come first."""
    after = sorted({*has, *plan.grant} - {*plan.revoke})
    changed = dict.fromkeys((each.role, each.namespace) for each in (*plan.revoke, *plan.grant))
    return {key: [each.group for each in after if (each.role, each.namespace) == key] for key in changed}
