"""Finds the upgrade path to the declared versions: one minor at a time, through supported pairs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from talostack.spec import versions
from talostack.spec.problems import Invalid
from talostack.spec.versions import Minor, format_series, series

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
        steps = {name: _toward(talos[name], desired[name], versions.TALOS_INTERMEDIATES) for name in talos}
        moves = {name: step for name, step in steps.items() if step != talos[name]}
        following = _toward(kubernetes, desired_kubernetes, versions.KUBERNETES_INTERMEDIATES)
        if possible := {name: step for name, step in moves.items() if versions.supports(step, kubernetes)}:
            # The furthest behind go first, so that the cluster spans as few minors as it can.
            lowest = min(map(series, possible.values()))
            path.append(UpgradeStep(talos={name: step for name, step in possible.items() if series(step) == lowest}))
            talos |= path[-1].talos
        elif following != kubernetes and all(versions.supports(each, following) for each in talos.values()):
            path.append(UpgradeStep(kubernetes=following))
            kubernetes = following
        else:
            raise _stuck(talos, moves, kubernetes, following)
    return path


def refuse_downgrade(kubernetes: str, desired: str) -> None:
    if series(desired) < series(kubernetes):
        cause = f"the cluster runs Kubernetes {kubernetes}, and a minor version cannot be undone"
        raise Invalid(cause, f"Use {format_series(series(kubernetes))} or later")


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
    name, version, other = next(pair for pair in pairs if not versions.supports(pair[1], pair[2]))
    cause = f"no supported path leads there: {name} would pair Talos {version} with Kubernetes {other}"
    return Invalid(cause, "Choose versions that every node can reach")
