"""Upgrades the control plane's static pods, one node at a time.

upgrade-k8s waits only for the pod that it changes. But a new scheduler also restarts its node's API server, as Talos
gives their files one version, so upgrade-k8s can have all API servers down at once.
"""

from collections.abc import Mapping, Sequence

from talostack.clients.parallel import in_parallel
from talostack.machineconfig import diff
from talostack.machineconfig.config import CONTROL_PLANE_COMPONENTS
from talostack.nodes import health, installing
from talostack.nodes.configure import apply_or_revert, read_machine
from talostack.nodes.kubelets import Pins
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.plan.node_work import ConfigWork

# No other part may be newer than any API server.
_ROUNDS = (("apiserver",), ("controller-manager", "scheduler", "proxy"))


def move(session: Session, targets: Sequence[Target], desired: str, pins: Pins) -> None:
    """Is safe to repeat. `pins` has each node's pinned images, by component."""
    in_parallel(lambda target: _pull(session, target, desired, pins.get(target.name, {})), targets)
    for names in _ROUNDS:
        for target in targets:
            running = read_machine(session, target).config
            config = running.at_version(desired, names, pins.get(target.name, {}))
            if changes := diff.changes(running, config):
                apply_or_revert(session, target, ConfigWork(config, changes), running)
            else:
                # A run that was killed a moment ago may have restarted them.
                health.wait_for_static_pods(session, target, running)


def _pull(session: Session, target: Target, desired: str, pins: Mapping[str, str]) -> None:
    """Pulls the images first, so that a missing one stops no API server."""
    names = [name for name in CONTROL_PLANE_COMPONENTS if name != "proxy" or name in pins]
    config = read_machine(session, target).config.at_version(desired, names, pins)
    for image in filter(None, map(config.images.get, names)):
        installing.pull(session, target, image, "Its control plane was not touched.", namespace="cri")
