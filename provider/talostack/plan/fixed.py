"""Checks what is fixed at a cluster's creation, because a later change would break the cluster.

The settings' keys and values are stored in the state and compared as text, so none may be reworded.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set

from talostack.spec import step_names
from talostack.spec.addresses import ipv6_problems
from talostack.spec.cluster import POD_CIDRS, SERVICE_CIDRS, ClusterSpec
from talostack.spec.nodes import declared_nodes
from talostack.spec.parse import Declaration
from talostack.spec.pools import SOURCES
from talostack.spec.problems import Path, Problem, format_path
from talostack.spec.sources.openstack import ENABLE_IPV6, IPV6

_UNSET = "none"
BOOTSTRAPPED = "bootstrapped"
# These are saved only if they are set, so a state that lacks one was created without it.
_OPTIONAL = {format_path(IPV6): _UNSET}


def fixed_settings(spec: ClusterSpec) -> dict[str, str]:
    settings = {
        "name": spec.name,
        "kubernetes.podCidrs": ", ".join(spec.kubernetes.pod_cidrs),
        "kubernetes.serviceCidrs": ", ".join(spec.kubernetes.service_cidrs),
        "controlPlane": f"the source {spec.control_plane.source}",
        # Certificates list the nodes' addresses, so the way that Pulumi reaches the nodes cannot change.
        "openstack.nodeFloatingIps": spec.exposed_nodes,
        "tailscale.tailnet": spec.tailnet,
        "adoption": "this section" if spec.adoption else None,
        "joinToken": f"the cluster {spec.join_token.cluster_id}" if spec.join_token else None,
    }
    return as_stored(settings | ({"adoption.clusterName": spec.cluster_name} if spec.adoption else {}))


def as_stored(settings: Mapping[str, str | None]) -> dict[str, str]:
    return {field: value or _UNSET for field, value in settings.items()}


def to_save(settings: Mapping[str, str]) -> dict[str, str]:
    return {field: value for field, value in settings.items() if _OPTIONAL.get(field) != value}


def fixed_for(spec: ClusterSpec, in_use: Set[str] | None) -> set[str]:
    """Returns the sources whose settings are fixed. A restore needs the control planes' even if all are gone."""
    if in_use is None:
        return set(SOURCES)
    return {*in_use, next(iter(spec.pools.values())).source} if BOOTSTRAPPED in in_use else set(in_use)


def changed(saved: Mapping[str, str], now: Mapping[str, str]) -> Iterator[Problem]:
    saved = {**_OPTIONAL, **saved}
    for field in sorted(saved.keys() & now.keys()):
        if saved[field] != now[field]:
            cause = f"the cluster was created with {saved[field]}, and a change to {now[field]} would break it"
            renamed = ". A renamed resource needs its old name as this input" if field == "name" else ""
            fix = f"Put it back, or destroy the cluster and create it again{renamed}"
            yield Problem(tuple(field.split(".")), cause, fix)


def without_consequences(changes: Sequence[Problem]) -> list[Problem]:
    """Leaves out the ranges of pods and Services if IPv6 has changed, because their defaults change with it."""
    following = (POD_CIDRS, SERVICE_CIDRS) if any(each.path == IPV6 for each in changes) else ()
    return [each for each in changes if each.path not in following]


def unknown_in_preview(saved: Mapping[str, str], now: Mapping[str, str], unknown: Iterable[Path]) -> Iterator[Problem]:
    """Refuses a preview that does not know a fixed setting, as the update would notice a change too late.

    `now` lacks the settings that depend on an unknown input.
    """
    lacking = sorted(saved.keys() - now.keys(), key=len, reverse=True)
    for path in sorted(unknown, key=format_path):
        if field := next((each for each in lacking if f"{format_path(path)}.".startswith(f"{each}.")), None):
            cause = (
                f"it comes from a resource that this run makes or changes, but the cluster was created with "
                f"{saved[field]}, and another would break it"
            )
            fix = (
                "Nothing was changed. Undo the edit to that resource, or leave it out with --exclude. "
                "If the value stays the same, give it as plain text"
            )
            yield Problem(path, cause, fix)


def problems_of_a_new_cluster(declaration: Declaration) -> list[Problem]:
    """Returns the problems that count only before a cluster runs, as a running one must still be able to update."""
    spec = declaration.spec
    if spec.adoption or spec.join_token:
        return []
    of_sources = (problem for each in SOURCES.values() for problem in each.check_new_cluster(spec))
    clashes = step_names.clashes(declaration, declared_nodes(spec), later=True)
    ranges = {} if spec.cloud.network.ipv6 else spec.kubernetes.ranges
    return [*ipv6_problems(ranges, ENABLE_IPV6, (IPV6,)), *of_sources, *clashes]
