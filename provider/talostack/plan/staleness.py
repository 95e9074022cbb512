"""Finds what shows, in the cluster, that another copy of the state has changed it, or that this one is incomplete."""

from collections.abc import Mapping, Sequence

from talostack.messages import first_few
from talostack.plan.observed import ObservedCluster
from talostack.plan.stored import Record

_MOST_NAMED = 8


def records_of(live: ObservedCluster, source: str) -> dict[str, Record]:
    """Returns the records of one source's nodes, except another component's and those that are yet to be adopted."""
    ours = {name: node.record for name, node in sorted(live.nodes.items()) if node.ours and name not in live.to_adopt}
    return {name: record for name, record in ours.items() if record and record.machine_spec.source == source}


def lacking_nodes(generations: Mapping[str, str], records: Mapping[str, Record]) -> list[str]:
    """Names the nodes, or their generations, that the state's `generations` lack.

    `records` must be those of reachable nodes, because a restore brings back the records of machines that are gone.
    """
    found = []
    for name, record in records.items():
        if name not in generations:
            found.append(f"the node {name}")
        elif _is_later(record.machine_spec.generation, generations[name]):
            found.append(f"generation {record.machine_spec.generation} of {name}")
    return found


def _is_later(recorded: str, saved: str) -> bool:
    return recorded.isdigit() and saved.isdigit() and int(recorded) > int(saved)


def refusal(lacking: Sequence[str], gone: Sequence[str], unsure: Sequence[str] = ()) -> str | None:
    """Returns the error. `gone` are nodes that were removed, and `unsure` have another server than the state's."""
    kinds = {
        "it lacks {}": lacking,
        "it has another server for {} than the cloud": unsure,
        "it has {}, whose server and port are gone": gone,
    }
    if not (found := [text.format(first_few(names, _MOST_NAMED)) for text, names in kinds.items() if names]):
        return None
    after_kill = "" if lacking or gone else " If a run was killed in a rebuild, `talostack sweep` is enough."
    return (
        f"The state does not match the cluster, so it may be an old copy: {'; '.join(found)}. Nothing was changed. "
        "Use the latest state, or bring this one up to date with `talostack recover`, which touches no node."
        + after_kill
    )
