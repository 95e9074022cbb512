"""Upgrades kubelets.

Images are pulled first, because Talos stops the old kubelet before it pulls the new one.
"""

from collections.abc import Mapping, Sequence

from talostack.clients.parallel import in_parallel
from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import health, installing
from talostack.nodes.configure import read_machine, record_staged, send_config
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet

_UNAFFECTED = "Its kubelet was not touched."

Pins = Mapping[str, Mapping[str, str]]


def pull_everywhere(session: Session, targets: Sequence[Target], desired: str, pins: Pins) -> None:
    seen = session.talos.machines([target.address for target in targets])

    def pull(target: Target) -> None:
        if image := _moved(seen[target.address].config, target, desired, pins).images.get("kubelet"):
            installing.pull_if_reachable(session, target, image, _UNAFFECTED)

    session.log(f"pulling the kubelet {desired}")
    in_parallel(pull, [target for target in targets if target.address in seen])


def move(session: Session, target: Target, desired: str, pins: Pins) -> None:
    health.wait_until_reachable(session, target)
    running = read_machine(session, target).config
    moved = _moved(running, target, desired, pins)
    # Pull again: the node may have been unreachable, and Talos deletes an image that is unused for an hour.
    if image := moved.images.get("kubelet"):
        installing.pull(session, target, image, _UNAFFECTED)
    if running.kubelet_version == desired:
        health.unstick_kubelet(session, target, can_pull_now=True)
        _wait_for_report(session, target, desired)
    else:
        send_config(session, target, moved, "no-reboot")
        try:
            _wait_for_report(session, target, desired)
        except TalostackError as error:
            send_config(session, target, running, "no-reboot")
            record_staged(session, target, None)
            raise TalostackError(f"{error}\n{target.name} has its previous config again.") from None
    health.wait_until_serving(session, target)
    # Applying a config drops a staged one, which the next plan has to stage again.
    record_staged(session, target, None)


def _moved(running: MachineConfig, target: Target, desired: str, pins: Pins) -> MachineConfig:
    return running.at_version(desired, ["kubelet"], pins.get(target.name, {}))


def _wait_for_report(session: Session, target: Target, desired: str) -> None:
    watch = health.ServiceWatch(session, target)

    def reported() -> None:
        node = session.kubernetes.node(target.name)
        if node is None or node.kubelet != desired:
            watch.require("kubelet")
            raise NotYet(f"it reports {node and node.kubelet}", health.KUBELET_CAUSE)

    session.until(f"the kubelet of {target.name} to run {desired}", reported)
