"""Which part of the way to the declared versions this run takes, and which part waits."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from talostack.plan.node_plan import DesiredNode, running_talos
from talostack.plan.observed import ObservedCluster
from talostack.plan.version_path import MAX_KUBELET_LAG, Hop, find_path, refuse_downgrade
from talostack.spec.problems import Invalid, Problem
from talostack.spec.versions import etcd_of, series, spell_series, supports


@dataclass(frozen=True)
class VersionPlan:
    running: str
    """The Kubernetes version that a node joins with, until a hop moves it."""
    before: tuple[Hop, ...] = ()
    """The hops ahead of each node's own step, which makes its last Talos hop."""
    after: tuple[Hop, ...] = ()
    """The Kubernetes hops that follow."""
    kubernetes_waits: str | None = None
    talos_waits: str | None = None

    @property
    def steps(self) -> tuple[Hop, ...]:
        return (*self.before, *self.after)

    @property
    def moves_kubernetes(self) -> bool:
        return any(hop.kubernetes not in (None, self.running) for hop in self.steps)

    def kubernetes_after(self, hops: Sequence[Hop]) -> str:
        return next((hop.kubernetes for hop in reversed(hops) if hop.kubernetes), self.running)


def plan_versions(
    nodes: Sequence[DesiredNode], kubernetes: str, live: ObservedCluster, held: str | None
) -> VersionPlan:
    """Raises Invalid if no path leads to the declaration, whatever is held."""
    found = live.control_plane_versions or [kubernetes]
    running, newest = found[0], found[-1]
    talos = {node.name: version for node in nodes if (version := running_talos(node, live))}
    kubelets = {name: version for name in talos if (version := _kubelet(name, live, running))}
    away = {name for name in talos if name not in live.machines and not live.nodes[name].maintenance}
    wanted = {node.name: node.software.version for node in nodes if node.name in talos.keys() - away}
    refuse_downgrade(newest, kubernetes)
    find_path({name: talos[name] for name in wanted}, wanted, running, kubernetes)
    if held:
        behind = {running, newest, *kubelets.values()} != {kubernetes}
        return VersionPlan(running, kubernetes_waits=held if behind else None, talos_waits=held)

    # Held and dead nodes keep their versions, and the others go only as far as those allow.
    holding = {node.name for node in nodes if node.hold and (node.control_plane or node.name in live.names)}
    staying, reason = holding | away, _why_staying(holding, away - holding)
    wanted |= {name: talos[name] for name in staying & talos.keys()}
    lagging = {name: version for name, version in kubelets.items() if version != running and name not in staying}
    blocked = {running, newest} != {kubernetes} and _blocks_kubernetes(nodes, staying, kubelets, kubernetes)
    kubernetes_waits = talos_waits = None

    path = None if blocked else _path_or_none(talos, wanted, running, kubernetes)
    if path is None:
        kubernetes_waits = reason
        # Kubelets cannot catch up with a control plane that is stuck between two versions.
        path = None if lagging and running != newest else _path_or_none(talos, wanted, running, running)
    if path is None:
        path, talos_waits = [], f"it needs a newer Kubernetes, and {reason}"
        # No step waits for a silent node whose upgrade has to wait.
        lagging = {name: version for name, version in lagging.items() if name in live.machines}

    if running == newest:
        path = _with_kubelets_caught_up(path, talos, lagging, running)
    elif not kubernetes_waits:
        path = _with_upgrade_finished(path, talos, wanted, newest, kubernetes)
    return VersionPlan(running, *_split(path, wanted), kubernetes_waits, talos_waits)


def etcd_downgrade(nodes: Sequence[DesiredNode], live: ObservedCluster) -> Iterator[Problem]:
    """Talos does not check this. etcd changes its storage once every member runs the newer version."""
    members = (node for node in live.nodes.values() if node.control_plane and node.talos)
    running = min((etcd_of(node.talos) for node in members), default=(0, 0))
    for node in nodes:
        own_image = not node.config or node.config.etcd_image
        if node.control_plane and not own_image and (wanted := etcd_of(node.software.version)) < running:
            cause = f"it has etcd {spell_series(wanted)}, which cannot read the data of today's {spell_series(running)}"
            fix = "Keep this Talos minor, or run `talosctl etcd downgrade` and name cluster.etcd.image in a patch"
            yield Problem(("talos", "version"), cause, fix)
            return


def _kubelet(name: str, live: ObservedCluster, running: str) -> str | None:
    seen, node = live.machines.get(name), live.nodes.get(name)
    if not seen:
        return live.nodes[name].kubelet
    declared = seen.config.kubelet_version
    # An upgrade stopped the old kubelet, and the new one has never reported.
    return node.kubelet if node and node.ready is None and node.kubelet and declared == running else declared


def _why_staying(holding: Collection[str], away: Collection[str]) -> str:
    groups = [(holding, "is held", "are held"), (away, "does not answer", "do not answer")]
    return " and ".join(
        f"{', '.join(sorted(names))} {one if len(names) == 1 else many}" for names, one, many in groups if names
    )


def _blocks_kubernetes(nodes: Sequence[DesiredNode], staying: set[str], kubelets: dict[str, str], goal: str) -> bool:
    """upgrade-k8s changes every control plane, and a kubelet may lag only so far."""
    if any(node.control_plane for node in nodes if node.name in staying):
        return True
    return any(series(goal)[1] - series(kubelets[name])[1] > MAX_KUBELET_LAG for name in staying & kubelets.keys())


def _with_kubelets_caught_up(
    path: list[Hop], talos: dict[str, str], lagging: dict[str, str], running: str
) -> list[Hop]:
    """The path takes every kubelet to run the control plane's version."""
    same_minor = all(series(version) == series(running) for version in lagging.values())
    if not lagging or (same_minor and path and path[0].kubernetes):
        return path
    if _all_support((talos[name] for name in lagging), running):
        return [Hop(kubernetes=running), *path]
    return _ending_in(path, running)


def _with_upgrade_finished(
    path: list[Hop], talos: dict[str, str], wanted: dict[str, str], newest: str, goal: str
) -> list[Hop]:
    """A half-done upgrade goes on to its end. Evening it out at the oldest version would downgrade API servers."""
    end = goal if series(goal) == series(newest) else newest
    if _all_support(talos.values(), end):
        return [Hop(kubernetes=end), *find_path(talos, wanted, end, goal)]
    return _ending_in(path, goal)


def _all_support(talos: Iterable[str], kubernetes: str) -> bool:
    return all(supports(version, kubernetes) for version in talos)


def _ending_in(path: list[Hop], kubernetes: str) -> list[Hop]:
    """For a version that some Talos can take only after its own hops."""
    return [*path, Hop(kubernetes=kubernetes)] if path and not any(hop.kubernetes for hop in path) else path


def _path_or_none(talos: dict[str, str], wanted: dict[str, str], running: str, goal: str) -> list[Hop] | None:
    try:
        return find_path(talos, wanted, running, goal)
    except Invalid:
        return None


def _split(path: list[Hop], wanted: dict[str, str]) -> tuple[tuple[Hop, ...], tuple[Hop, ...]]:
    """The last Talos hops are left out, since the nodes' own steps make them."""
    end = max((index + 1 for index, hop in enumerate(path) if hop.talos), default=0)
    start = end
    while start and (moves := path[start - 1].talos) and all(wanted[name] == moves[name] for name in moves):
        start -= 1
    return tuple(path[:start]), tuple(path[end:])
