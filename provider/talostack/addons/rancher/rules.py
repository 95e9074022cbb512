"""Who gets, and who loses, a role on a cluster in Rancher."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from talostack.spec.problems import Invalid

ROLES = {"owners": "cluster-owner", "members": "cluster-member"}
LOCAL = "local"
# These have no directory, and answer a search with its own text. A user's real id there is the claim `sub`.
_OIDC = ("genericoidc", "oidc", "cognito")


@dataclass(frozen=True)
class Principal:
    id: str
    login: str
    is_group: bool
    has_login: bool = True
    """Otherwise `login` is only a display name."""


@dataclass(frozen=True)
class Grant:
    role: str
    principal: Principal


@dataclass(frozen=True)
class Binding:
    id: str
    role: str
    principal_id: str
    user_id: str
    by_rancher: bool
    """Rancher made it, for the cluster's creator, for an account of its own, or from a global role."""
    labelled: bool
    """As made by Talostack."""
    creator_id: str


@dataclass(frozen=True)
class Changes:
    add: tuple[Grant, ...]
    remove: tuple[Binding, ...]
    label: tuple[Binding, ...] = ()

    def lines(self) -> list[str]:
        added = [f"add {grant.principal.login} as {grant.role}" for grant in self.add]
        return added + [f"remove {each.principal_id or each.user_id} as {each.role}" for each in self.remove]


def provider_of(principal_id: str) -> str:
    return re.split("[_:]", principal_id)[0]


def as_given(principal_id: str) -> Principal:
    if not (found := re.fullmatch(r"(?:local|[a-z0-9]+_(user|group|team|org))://.+", principal_id)):
        fix = "Write it like local://u-abcde, PROVIDER_user://ID or PROVIDER_group://ID"
        raise Invalid(f"'{principal_id}' is not a principal id", fix)
    return Principal(principal_id, principal_id, found[1] not in (None, "user"))


def can_look_up(principal_id: str, provider: str) -> bool:
    """`provider` is the one that the token's user logs in with. Rancher asks no other, but for its local users."""
    return provider_of(principal_id) in {LOCAL, provider} - {*_OIDC}


def pick(name: str, found: Sequence[Principal], provider: str) -> Principal:
    """`found` is what a search gave, which goes by prefix."""
    if provider in _OIDC and any(each.id == f"{provider}_user://{name}" for each in found):
        others = [each for each in found if each.id != f"{provider}_user://{name}"]
        found = [each for each in others if each.has_login and each.login.lower() == name.lower()]
        if not found:
            known = "".join(f". Rancher has {each.login} as {each.id}" for each in others[:3])
            fix = f"Give {provider}_user://SUB with the user's claim sub, or group:NAME{known}"
            raise Invalid(f"Rancher cannot look up '{name}', as {provider} has no directory", fix)
    exact = {each.id: each for each in found if each.login.lower() == name.lower()}
    if not exact:
        searched = "among local users" + f" and in {provider}" * (provider != LOCAL)
        fix = (
            f"With this token it looks only {searched}. Give a login name or group:NAME from there, "
            "a principal id, or the token of a user who logs in with the other provider"
        )
        raise Invalid(f"Rancher knows no '{name}'", fix)
    if len(exact) > 1:
        raise Invalid(f"Rancher knows several named '{name}'", f"Give one of: {', '.join(sorted(exact))}")
    return next(iter(exact.values()))


def changes(wanted: Iterable[Grant], present: Sequence[Binding], own_user_id: str, *, labelled: bool = True) -> Changes:
    """Only what Talostack made is removed, and never the token's user, who would lock us out.

    An import whose bindings are not `labelled` yet has Talostack's among those that are listed, or that the token made.
    """
    grants = {(grant.role, grant.principal.id): grant for grant in wanted}
    held = {key for binding in present for key in _keys(binding)}

    def is_listed(binding: Binding) -> bool:
        return bool(_keys(binding) & grants.keys())

    def is_ours(binding: Binding) -> bool:
        if labelled or binding.labelled:
            return binding.labelled
        could_be = binding.role in ROLES.values() and not binding.by_rancher
        return could_be and (is_listed(binding) or binding.creator_id == own_user_id)

    ours = list(filter(is_ours, present))
    return Changes(
        add=tuple(grant for key, grant in grants.items() if key not in held),
        remove=tuple(each for each in ours if not is_listed(each) and each.user_id != own_user_id),
        label=tuple(each for each in ours if is_listed(each) and not each.labelled),
    )


def _keys(binding: Binding) -> set[tuple[str, str]]:
    """Every user has a local principal too."""
    return {(binding.role, binding.principal_id), (binding.role, f"local://{binding.user_id}")}
