"""Refuses versions that a node's config, its machine or another component's nodes cannot follow."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from talostack.machineconfig import known_fields
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.labels import OWNER
from talostack.plan.encryption import ENCRYPTION
from talostack.plan.node_plan import DesiredNode, NodePlan
from talostack.plan.observed import ObservedCluster
from talostack.plan.version_plan import MAX_KUBELET_LAG, VersionPlan
from talostack.spec import versions
from talostack.spec.documents import dig
from talostack.spec.pools import traits_of
from talostack.spec.problems import Path, Problem
from talostack.spec.versions import format_series, series, supports

_KUBERNETES: Path = ("kubernetes", "version")


def refusals(
    nodes: Sequence[DesiredNode], kubernetes: str, live: ObservedCluster, upgrade: VersionPlan
) -> Iterator[Problem]:
    for desired in nodes:
        yield from _node_refusals(desired, live, upgrade)
    yield from _unserved(kubernetes, live) if live.is_worker_pool else _left_behind(kubernetes, live, upgrade)


def _node_refusals(desired: DesiredNode, live: ObservedCluster, upgrade: VersionPlan) -> Iterator[Problem]:
    name, node = desired.name, live.nodes.get(desired.name)
    path: Path = ("controlPlane",) if desired.control_plane else ("workers",)
    if node and node.foreign:
        fix = f"Rename the pool or the machine. If its own is gone, run `kubectl delete node {name}`"
        yield Problem(path, f"another stack or component manages a node named {name}", fix)
    elif node and node.record and node.record.machine_spec.source != desired.machine_spec.source:
        cause = f"{name} cannot move from {node.record.machine_spec.source} to {desired.machine_spec.source}"
        yield Problem(path, cause, "Add a pool under another name, and then remove this one")
    elif node and node.record and node.control_plane != desired.control_plane:
        yield Problem(path, f"{name} cannot change its role", "Remove it in one `pulumi up`, and add it in the next")
    intermediate = next((step.talos[name] for step in upgrade.before if name in step.talos), None)
    if desired.software.in_container and intermediate:
        cause = f"{name} needs Talos {intermediate} in between, and a pod changes its image once in a `pulumi up`"
        fix = f"Go to {intermediate} first, with a Kubernetes version that it supports"
        yield Problem(("talos", "version"), cause, fix)


def _unserved(kubernetes: str, live: ObservedCluster) -> Iterator[Problem]:
    """Refuses a WorkerPool's version that the API servers cannot serve.

    It reads the control planes' kubelets, which are upgraded after their API servers and so are never newer.
    """
    served = sorted(versions.parse(n.kubelet) for n in live.nodes.values() if n.control_plane and n.kubelet)
    if not served:
        return
    oldest, newest = (1, served[-1].minor - MAX_KUBELET_LAG), (served[0].major, served[0].minor)
    if not oldest <= series(kubernetes) <= newest:
        cause = f"the control plane runs Kubernetes {served[0]}, which cannot serve kubelets of {kubernetes}"
        later = ", or upgrade the cluster first" if series(kubernetes) > newest else ""
        yield Problem(_KUBERNETES, cause, f"Use {format_series(oldest)} to {format_series(newest)}{later}")


def _left_behind(kubernetes: str, live: ObservedCluster, upgrade: VersionPlan) -> Iterator[Problem]:
    """Refuses an upgrade that another component's node cannot follow. upgrade-k8s checks every Node's Talos."""
    for node in (each for each in live.nodes.values() if each.foreign and upgrade.moves_kubernetes):
        whose, fix = ("of a WorkerPool", "that pool") if OWNER in node.labels else ("which is not declared", "it")
        if node.kubelet and series(kubernetes)[1] - series(node.kubelet)[1] > MAX_KUBELET_LAG:
            cause = f"{node.name}, {whose}, has the kubelet {node.kubelet}, too old for {kubernetes}"
        elif node.talos and not supports(node.talos, kubernetes):
            cause = f"{node.name}, {whose}, runs Talos {node.talos}, which does not support {kubernetes}"
        else:
            continue
        yield Problem(_KUBERNETES, cause, f"Upgrade {fix} first")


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


def unreadable_after_wipe(
    nodes: Sequence[DesiredNode], plans: Mapping[str, NodePlan], live: ObservedCluster
) -> Iterator[Problem]:
    """Refuses to wipe a machine for keys that it could not take. Its installed Talos has to accept the first config."""
    for node in (each for each in nodes if ENCRYPTION in plans[each.name].server_changes):
        talos = live.machines[node.name].version
        is_reset = traits_of(node.machine_spec.source).rebuilt_by_reset
        if is_reset and node.config and (names := known_fields.unknown_to(talos, node.config)):
            cause = f"{node.name} keeps Talos {talos} through its wipe, and that does not know {min(names)}"
            yield Problem(
                ("talos", "version"), cause, "Upgrade in an update of its own, and then change the encryption"
            )
            return


def first_with_nts(
    nodes: Sequence[DesiredNode], plans: Mapping[str, NodePlan], live: ObservedCluster
) -> Iterator[Problem]:
    """Warns before a cluster's first machine needs another outbound port for its clock. No call can try that port."""
    running = [live.machines[node.name].version for node in nodes if node.name in live.machines]
    if not running or any(map(versions.uses_nts, running)):
        return
    for node in (each for each in nodes if plans[each.name].upgrades and not each.software.in_container):
        if versions.uses_nts(node.software.version) and node.config and _has_default_clock(node.config):
            cause = "unless DHCP names a time server, Talos 1.14 starts only if it reaches time.cloudflare.com:4460/tcp"
            yield Problem(("talos", "time", "servers"), cause, "Open that port, or name a server here", warning=True)
            return


def _has_default_clock(config: MachineConfig) -> bool:
    own = (
        dig(each, "ntp", "servers") or each.get("ptp") or each.get("enabled") is False
        for each in config.of_kind("TimeSyncConfig")
    )
    return not (config.get("machine.time.servers") or config.is_on("machine.time.disabled") or any(own))


def unpinned(runs: Iterable[tuple[DesiredNode, str]]) -> Iterator[Problem]:
    """Refuses images pinned to another version. `runs` pairs nodes with the Kubernetes versions that they start."""
    for node, kubernetes in runs:
        if node.config and node.config.pinned_to_other_than(kubernetes):
            cause = f"{node.name} would run Kubernetes {kubernetes}, and its images are pinned by digest to another"
            fix = "Run one update with that version and its digests first, or take the digests out"
            yield Problem(("kubernetes", "version"), cause, fix)
            return
