"""Finds the upgrade path, one minor at a time through supported pairs, and decides which steps have to wait."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from talostack.plan.node_plan import DesiredNode, running_talos
from talostack.plan.observed import ObservedCluster
from talostack.spec import versions
from talostack.spec.problems import Invalid, Problem
from talostack.spec.versions import Minor, etcd_of, format_series, series, supports

# How many minors a kubelet may lag the API server.
MAX_KUBELET_LAG = 3


@dataclass(frozen=True)
class UpgradeStep:
    """Either some nodes' next Talos versions, or the next Kubernetes version."""

    talos: dict[str, str] = field(default_factory=dict)
    kubernetes: str | None = None


def find_path(
    running: Mapping[str, str], desired: Mapping[str, str], kubernetes: str, desired_kubernetes: str
) -> list[UpgradeStep]:
    """Returns the upgrade steps. Talos moves first wherever it can. The mappings give each node's Talos."""
    refuse_downgrade(kubernetes, desired_kubernetes)
    talos, path = dict(running), []
    while talos != desired or kubernetes != desired_kubernetes:
        steps = {name: _next_talos(talos[name], desired[name]) for name in talos}
        moves = {name: step for name, step in steps.items() if step != talos[name]}
        following = _toward(kubernetes, desired_kubernetes, versions.KUBERNETES_INTERMEDIATES)
        if possible := {name: step for name, step in moves.items() if supports(step, kubernetes)}:
            # The furthest behind go first, so that the cluster spans as few minors as it can.
            lowest = min(map(series, possible.values()))
            path.append(UpgradeStep(talos={name: step for name, step in possible.items() if series(step) == lowest}))
            talos |= path[-1].talos
        elif following != kubernetes and all(supports(each, following) for each in talos.values()):
            path.append(UpgradeStep(kubernetes=following))
            kubernetes = following
        else:
            raise _stuck(talos, moves, kubernetes, following)
    return path


def refuse_downgrade(kubernetes: str, desired: str) -> None:
    if series(desired) < series(kubernetes):
        cause = f"the cluster runs Kubernetes {kubernetes}, and a minor version cannot be undone"
        raise Invalid(cause, f"Use {format_series(series(kubernetes))} or later")


def _next_talos(current: str, target: str) -> str:
    if series(target) > series(current) and versions.needs_patch_release_first(current):
        return versions.TALOS_INTERMEDIATES[series(current)]
    return _toward(current, target, versions.TALOS_INTERMEDIATES)


def _toward(current: str, target: str, intermediates: Mapping[Minor, str]) -> str:
    (major, here), (_, there) = series(current), series(target)
    if abs(there - here) <= 1:
        return target
    following = major, here + (1 if there > here else -1)
    if following not in intermediates:
        cause = f"no supported path leads from {current}, which runs now, to {target}"
        raise Invalid(cause, f"Move to {format_series(following)} first")
    return intermediates[following]


def _stuck(talos: Mapping[str, str], moves: Mapping[str, str], kubernetes: str, following: str) -> Invalid:
    pairs = [(name, step, kubernetes) for name, step in moves.items()]
    pairs += [(name, version, following) for name, version in talos.items()]
    name, version, other = next(pair for pair in pairs if not supports(pair[1], pair[2]))
    cause = f"no supported path leads there: {name} would pair Talos {version} with Kubernetes {other}"
    return Invalid(cause, "Choose versions that every node can reach")


@dataclass(frozen=True)
class VersionPlan:
    running: str
    """The Kubernetes version that a node joins with, until an upgrade step changes it."""
    before: tuple[UpgradeStep, ...] = ()
    """The upgrade steps before each node's own step, which installs its final Talos version."""
    after: tuple[UpgradeStep, ...] = ()
    """The Kubernetes upgrade steps that follow."""
    kubernetes_waits: str | None = None
    talos_waits: str | None = None

    @property
    def steps(self) -> tuple[UpgradeStep, ...]:
        return (*self.before, *self.after)

    @property
    def reboots(self) -> set[str]:
        """The nodes that get an intermediate Talos version."""
        return {name for step in self.steps for name in step.talos}

    @property
    def kubernetes_steps(self) -> list[str]:
        return [step.kubernetes for step in self.steps if step.kubernetes]

    @property
    def moves_kubernetes(self) -> bool:
        return any(version != self.running for version in self.kubernetes_steps)

    def kubernetes_after(self, steps: Sequence[UpgradeStep]) -> str:
        return next((step.kubernetes for step in reversed(steps) if step.kubernetes), self.running)


def plan_versions(
    nodes: Sequence[DesiredNode], kubernetes: str, live: ObservedCluster, held: str | None
) -> VersionPlan:
    """Returns this run's upgrade steps. Raises Invalid if no path leads to the declaration, even under a hold."""
    found = live.control_plane_versions or [kubernetes]
    running, newest = found[0], found[-1]
    talos = {node.name: version for node in nodes if (version := running_talos(node, live))}
    kubelets = {name: version for name in talos if (version := _kubelet(name, live, running))}
    unreachable = {name for name in talos if name not in live.machines and not live.nodes[name].maintenance}
    desired = {node.name: node.software.version for node in nodes if node.name in talos.keys() - unreachable}
    refuse_downgrade(newest, kubernetes)
    find_path({name: talos[name] for name in desired}, desired, running, kubernetes)
    if held:
        behind = {running, newest, *kubelets.values()} != {kubernetes}
        return VersionPlan(running, kubernetes_waits=held if behind else None, talos_waits=held)

    # Held and dead nodes keep their versions, and the others go only as far as those allow.
    holding = {node.name for node in nodes if node.hold and (node.control_plane or node.name in live.names)}
    staying, reason = holding | unreachable, _why_staying(holding, unreachable - holding)
    desired |= {name: talos[name] for name in staying & talos.keys()}
    lagging = {name: version for name, version in kubelets.items() if version != running and name not in staying}
    blocked = {running, newest} != {kubernetes} and _blocks_kubernetes(nodes, staying, kubelets, kubernetes)
    kubernetes_waits = talos_waits = None

    path = None if blocked else _path_or_none(talos, desired, running, kubernetes)
    if path is None:
        kubernetes_waits = reason
        # Kubelets cannot catch up with a control plane that is stuck between two versions.
        path = None if lagging and running != newest else _path_or_none(talos, desired, running, running)
    if path is None:
        path, talos_waits = [], f"it needs a newer Kubernetes, and {reason}"
        # No step waits for an unreachable node whose upgrade has to wait.
        lagging = {name: version for name, version in lagging.items() if name in live.machines}

    if running == newest:
        path = _with_kubelets_caught_up(path, talos, lagging, running)
    elif not kubernetes_waits:
        path = _with_upgrade_finished(path, talos, desired, newest, kubernetes)
    return VersionPlan(running, *_split(path, desired), kubernetes_waits, talos_waits)


def etcd_downgrade(nodes: Sequence[DesiredNode], live: ObservedCluster) -> Iterator[Problem]:
    """Refuses a Talos whose etcd cannot read the data. Talos does not check this.

    etcd changes its storage format once every member runs the newer version.
    """
    members = (node for node in live.nodes.values() if node.control_plane and node.talos)
    running = min((etcd_of(node.talos) for node in members), default=(0, 0))
    for node in nodes:
        own_image = not node.config or node.config.etcd_image
        if node.control_plane and not own_image and (desired := etcd_of(node.software.version)) < running:
            new, old = format_series(desired), format_series(running)
            cause = f"it has etcd {new}, which cannot read the data of today's {old}"
            fix = "Keep this Talos minor, or run `talosctl etcd downgrade` and name cluster.etcd.image in a patch"
            yield Problem(("talos", "version"), cause, fix)
            return


def _kubelet(name: str, live: ObservedCluster, running: str) -> str | None:
    machine, node = live.machines.get(name), live.nodes.get(name)
    if not machine:
        return live.nodes[name].kubelet
    declared = machine.config.kubelet_version
    # An upgrade stopped the old kubelet, and the new one has never reported.
    return node.kubelet if node and node.ready is None and node.kubelet and declared == running else declared


def _why_staying(holding: Collection[str], unreachable: Collection[str]) -> str:
    groups = [(holding, "is held", "are held"), (unreachable, "does not answer", "do not answer")]
    return " and ".join(
        f"{', '.join(sorted(names))} {one if len(names) == 1 else many}" for names, one, many in groups if names
    )


def _blocks_kubernetes(nodes: Sequence[DesiredNode], staying: set[str], kubelets: dict[str, str], target: str) -> bool:
    """Whether held nodes block it: upgrade-k8s changes every control plane, and a kubelet may lag only so far."""
    if any(node.control_plane for node in nodes if node.name in staying):
        return True
    return any(series(target)[1] - series(kubelets[name])[1] > MAX_KUBELET_LAG for name in staying & kubelets.keys())


def _with_kubelets_caught_up(
    path: list[UpgradeStep], talos: dict[str, str], lagging: dict[str, str], running: str
) -> list[UpgradeStep]:
    """Adds a step that brings lagging kubelets to the control plane's version, which the path assumes."""
    same_minor = all(series(version) == series(running) for version in lagging.values())
    following = path[0].kubernetes if path else None
    # The next step takes them along, unless it would leave them a further minor behind.
    if not lagging or (following and (same_minor or series(following) == series(running))):
        return path
    if all(supports(talos[name], running) for name in lagging):
        return [UpgradeStep(kubernetes=running), *path]
    return _ending_in(path, running)


def _with_upgrade_finished(
    path: list[UpgradeStep], talos: dict[str, str], desired: dict[str, str], newest: str, target: str
) -> list[UpgradeStep]:
    """Finishes an interrupted upgrade first. Returning to the oldest version would downgrade API servers."""
    end = target if series(target) == series(newest) else newest
    if all(supports(version, end) for version in talos.values()):
        return [UpgradeStep(kubernetes=end), *find_path(talos, desired, end, target)]
    return _ending_in(path, target)


def _ending_in(path: list[UpgradeStep], kubernetes: str) -> list[UpgradeStep]:
    """Appends the Kubernetes version, for nodes that support it only after their Talos upgrade."""
    return [*path, UpgradeStep(kubernetes=kubernetes)] if path and not any(step.kubernetes for step in path) else path


def _path_or_none(
    talos: dict[str, str], desired: dict[str, str], running: str, target: str
) -> list[UpgradeStep] | None:
    try:
        return find_path(talos, desired, running, target)
    except Invalid:
        return None


def _split(path: list[UpgradeStep], desired: dict[str, str]) -> tuple[tuple[UpgradeStep, ...], tuple[UpgradeStep, ...]]:
    """Returns the steps before and after the final Talos upgrade, which each node's own step performs."""
    end = max((index + 1 for index, step in enumerate(path) if step.talos), default=0)
    start = end
    while start and (moves := path[start - 1].talos) and all(desired[name] == moves[name] for name in moves):
        start -= 1
    return tuple(path[:start]), tuple(path[end:])
