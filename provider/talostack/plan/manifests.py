"""Finds the manifests whose objects are outdated. Talos creates a missing object, but never updates one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from talostack.machineconfig import manifests
from talostack.plan.node_plan import DesiredNode, NodePlan
from talostack.plan.observed import ObservedCluster
from talostack.plan.stored import decode_digests

# Takes the place of a digest when the objects' settings are not known.
UNKNOWN = ""


@dataclass(frozen=True)
class Sync:
    due: dict[str, str] = field(default_factory=dict)
    """The declared digest of each outdated manifest."""
    fields: tuple[str, ...] = ()
    waits_because: str | None = None
    unrecorded: dict[str, str] = field(default_factory=dict)
    """The digests that the annotation lacks. They are recorded first, as a new config would hide the difference."""

    @property
    def proceeds(self) -> bool:
        return bool(self.due) and not self.waits_because


def plan_sync(
    nodes: Sequence[DesiredNode], plans: Mapping[str, NodePlan], live: ObservedCluster, held: str | None
) -> Sync:
    control_planes = [node for node in nodes if node.control_plane]
    # A control plane that has yet to join may have only its user data, which lacks the inline manifests.
    serving = [node.name for node in control_planes if node.name in live.machines and not plans[node.name].joins]
    configs = {node.name: node.config for node in control_planes if node.config and node.name in serving}
    desired = manifests.digests(configs.values())
    running = manifests.digests(live.machines[name].config for name in configs)
    recorded = decode_digests(live.manifests)
    unrecorded = {key: running.get(key, UNKNOWN) for key in desired if key not in recorded}
    due = {key: digest for key, digest in desired.items() if digest != (recorded | unrecorded)[key]}
    if not due:
        return Sync()
    fields = {key: each.field for config in configs.values() for key, each in manifests.sources(config).items()}
    reasons = [held, *(f"{node.name} is held" for node in control_planes if node.hold)]
    if any(running.get(key) != digest for key, digest in due.items()):
        reasons += [f"{name} has yet to take its config" for name in configs if plans[name].deferred]
    return Sync(due, tuple(fields[key] for key in due), next(filter(None, reasons), None), unrecorded)
