"""Who gets, and who loses, a role on a cluster in Rancher."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from talostack.spec.problems import Invalid

ROLES = {"owners": "cluster-owner", "members": "cluster-member"}


@dataclass(frozen=True)
class Principal:
    id: str
    login: str
    is_group: bool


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


def pick(name: str, found: Iterable[Principal]) -> Principal:
    """Rancher searches by prefix, and in every provider."""
    exact = {each.id: each for each in found if each.login.lower() == name.lower()}
    if not exact:
        raise Invalid(f"Rancher knows no '{name}'", "Give a login name, group:NAME or a principal id")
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
