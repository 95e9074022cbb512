"""Whether each node's config suits the versions that it meets on the way to the declared ones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from talostack.machineconfig import known_fields
from talostack.plan.node_plan import DesiredNode, NodePlan
from talostack.plan.observed import ObservedCluster
from talostack.spec.problems import Problem


def unreadable_to_installer(
    nodes: Sequence[DesiredNode], plans: Mapping[str, NodePlan], live: ObservedCluster
) -> Iterator[Problem]:
    """Refuses a running config that the new installer cannot parse. It ignores the staged config."""
    for node in nodes:
        plan, machine, talos = plans[node.name], live.machines.get(node.name), node.software.version
        if machine is None or not plan.upgrades or plan.rebuilds or node.software.in_container:
            continue
        if names := known_fields.unknown_to_installer(talos, machine.config):
            cause = f"{node.name} runs a config with {names[0]}, which the installer of Talos {talos} cannot read"
            yield Problem(("talos", "version"), cause, "Take that out in an update of its own, and then change this")
            return


def unpinned(runs: Iterable[tuple[DesiredNode, str]]) -> Iterator[Problem]:
    """Refuses images pinned to another version. `runs` pairs nodes with the Kubernetes versions that they start."""
    for node, kubernetes in runs:
        if node.config and node.config.pinned_to_other_than(kubernetes):
            cause = f"{node.name} would run Kubernetes {kubernetes}, and its images are pinned by digest to another"
            fix = "Run one update with that version and its digests first, or take the digests out"
            yield Problem(("kubernetes", "version"), cause, fix)
            return
