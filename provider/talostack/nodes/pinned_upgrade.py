"""Upgrades a control plane whose images are pinned by digest. `talosctl upgrade-k8s` would drop the digests."""

from collections.abc import Mapping, Sequence

from talostack.clients.parallel import in_parallel
from talostack.machineconfig import diff
from talostack.machineconfig import manifests as manifest_settings
from talostack.machineconfig.config import CONTROL_PLANE_COMPONENTS
from talostack.nodes import manifests, pulls
from talostack.nodes.configure import apply_or_revert, read_machine
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.plan.node_work import ConfigWork

# No other part may be newer than any API server.
_ROUNDS = (("apiserver",), ("controller-manager", "scheduler", "proxy"))

Pins = Mapping[str, Mapping[str, str]]


def is_needed(targets: Sequence[Target], pins: Pins) -> bool:
    return any(pins.get(target.name, {}).keys() & set(CONTROL_PLANE_COMPONENTS) for target in targets)


def move(session: Session, targets: Sequence[Target], goal: str, pins: Pins) -> None:
    """Upgrades the control plane, and is safe to repeat. `pins` has each node's pinned images, by component."""
    in_parallel(lambda target: _pull(session, target, goal, pins.get(target.name, {})), targets)
    for names in _ROUNDS:
        for target in targets:
            running = read_machine(session, target).config
            config = running.at_version(goal, names, pins.get(target.name, {}))
            if changes := diff.changes(running, config):
                apply_or_revert(session, target, ConfigWork(config, changes), running)
    manifests.sync(session, targets, manifest_settings.digests(read_machine(session, each).config for each in targets))


def _pull(session: Session, target: Target, goal: str, pins: Mapping[str, str]) -> None:
    """Pulls the images first, so that a wrong digest stops no API server."""
    names = [name for name in CONTROL_PLANE_COMPONENTS if name != "proxy" or name in pins]
    config = read_machine(session, target).config.at_version(goal, names, pins)
    for image in filter(None, map(config.images.get, names)):
        pulls.pull(session, target, image, "Its control plane was not touched.", namespace="cri")
