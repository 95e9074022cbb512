"""Chooses what a run of the user's own program may touch. Pulumi's `--target` then leaves all else as it is."""

from collections.abc import Callable, Collection, Iterable

from talostack.project.events import Planned
from talostack.project.state import Snapshot, name_of
from talostack.spec.children import Child
from talostack.spec.pools import SOURCES
from talostack.spec.tokens import CLUSTER_TYPE, PACKAGE, POOL_TYPE

WITH_NODES = (CLUSTER_TYPE, POOL_TYPE)


def _types(urn: str) -> list[str]:
    """Returns the types of the resource's ancestors, and then its own."""
    return urn.split("::", 3)[2].split("$")


def is_ours(urn: str) -> bool:
    """Whether it is one of Talostack's components, or a child of one."""
    return any(each.startswith(f"{PACKAGE}:") for each in _types(urn))


def is_of_nodes(urn: str) -> bool:
    """Whether it is a cluster or a pool, or a child of one."""
    return any(each in WITH_NODES for each in _types(urn))


def others(saved: Snapshot, than: Callable[[str], bool] = is_ours) -> list[str]:
    """Returns the program's other resources that a provider manages."""
    return [each.urn for each in saved.resources if each.id and not (each.type.startswith("pulumi:") or than(each.urn))]


def _only(urn: str) -> str:
    """Returns a pattern for that resource. Unlike a plain URN, it is no error if the run does not find it."""
    return urn.replace("urn:pulumi:", "urn:*:", 1)


def _below(urn: str, package: str = "") -> str:
    """Returns a pattern for the descendants, or for one package's. A URN names only the types of its ancestors."""
    return "::".join(urn.split("::", 3)[:3]) + f"${package}**"


def components(urns: Iterable[str]) -> list[str]:
    """Returns the targets for Talostack's components among those resources, with all of their children."""
    found = (urn for urn in urns if _types(urn)[-1].startswith(f"{PACKAGE}:"))
    return sorted({pattern for urn in found for pattern in (_only(urn), _below(urn))})


def changed(plan: Collection[Planned], saved: Snapshot) -> list[str]:
    """Returns the targets for what the plan changes, other than the children of clusters and pools."""
    moving = {urn for each in plan if each.differs for urn in (each.urn, each.former)}
    deleted = {each.urn for each in plan if each.operation == "delete"}
    own = {urn for urn in moving if not is_of_nodes(urn)}
    # Pulumi keeps whatever an untargeted resource depends on in the state, even if the program has dropped it.
    dependents = {each.urn for each in saved.resources if each.dependencies & (own | deleted)}
    return sorted(_only(urn) for urn in own | dependents if not is_of_nodes(urn))


def of_update(plan: Collection[Planned], saved: Snapshot) -> list[str]:
    """Returns the targets that bind an update to its plan.

    A cluster or a pool binds its own children, and may declare more than a preview can know. But its contract, which
    never changes, is left out. If the component is suddenly missing from the program, Pulumi would have to delete
    that child too, and so refuses before it deletes anything.
    """
    packages = {"command", *filter(None, (each.provider for each in SOURCES.values()))}
    found = set(changed(plan, saved))
    for each in plan:
        if each.type in WITH_NODES:
            found |= {_below(each.urn, f"{package}:") for package in packages}
            found |= {_below(each.urn)} if each.operation == "create" else set()
        is_bookkeeping = each.type.startswith("pulumi:") and not Child.CONTRACT.owner(name_of(each.urn))
        if is_of_nodes(each.urn) and (each.differs or is_bookkeeping or each.type in WITH_NODES):
            is_covered = each.former == each.urn and each.type.partition(":")[0] in packages
            found |= set() if is_covered else {_only(each.urn), _only(each.former)}
    return sorted(found)
