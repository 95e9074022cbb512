"""Decides who gets and who loses a role on a cluster in Rancher."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from talostack.spec.problems import Invalid

ROLES = {"owners": "cluster-owner", "members": "cluster-member"}
LOCAL = "local"
# These providers have no directory, and echo the text of any search. A user's real id there is the claim `sub`.
_OIDC = ("genericoidc", "oidc", "cognito")


@dataclass(frozen=True)
class Principal:
    id: str
    login: str
    is_group: bool
    has_login: bool = True
    """If False, `login` is only a display name."""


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
    """Whether Rancher created it: for the cluster's creator, for a system account, or from a global role."""
    labelled: bool
    """Whether it has the label of Talostack's bindings."""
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
    """Returns whether Rancher can look the id up. It knows local users, and the `provider` of the token's user."""
    return provider_of(principal_id) in {LOCAL, provider} - {*_OIDC}


def pick(name: str, found: Sequence[Principal], provider: str) -> Principal:
    """Returns the one principal with exactly this name. `found` is the result of Rancher's search by prefix."""
    if provider in _OIDC and any(each.id == f"{provider}_user://{name}" for each in found):
        others = [each for each in found if each.id != f"{provider}_user://{name}"]
        found = [each for each in others if each.has_login and each.login.lower() == name.lower()]
        if not found:
            known = "".join(f". Rancher has {each.login} as {each.id}" for each in others[:3])
            fix = f"Give {provider}_user://SUB with the user's claim sub, or group:NAME{known}"
            raise Invalid(f"Rancher cannot look up '{name}', as {provider} has no directory", fix)
    exact = {each.id: each for each in found if each.login.lower() == name.lower()}
    if not exact:
        searched = "among local users" if provider == LOCAL else f"among local users and in {provider}"
        fix = (
            f"With this token it looks only {searched}. Give a login name or group:NAME from there, "
            "a principal id, or the token of a user who logs in with the other provider"
        )
        raise Invalid(f"Rancher knows no '{name}'", fix)
    if len(exact) > 1:
        raise Invalid(f"Rancher knows several named '{name}'", f"Give one of: {', '.join(sorted(exact))}")
    return next(iter(exact.values()))


def changes(
    desired: Iterable[Grant], present: Sequence[Binding], own_user_id: str, *, labelled: bool = True
) -> Changes:
    """Returns the bindings to add, to remove and to label.

    It removes only Talostack's own bindings, and never that of the token's user, which would lock Talostack out. In an
    import that is not `labelled` yet, a binding is Talostack's if it is listed or if the token's user created it.
    """
    grants = {(grant.role, grant.principal.id): grant for grant in desired}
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
    """Returns the binding's role with each of its principal ids. Every user also has a local one."""
    return {(binding.role, binding.principal_id), (binding.role, f"local://{binding.user_id}")}
