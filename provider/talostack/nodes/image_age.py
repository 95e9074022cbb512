"""The kubelet's age limit for container images. Talos has no call that removes one, so a clean-up lowers it.

The kubelet then removes each image that no container uses, however lately it was pulled. That includes the control
plane's next images, which upgrade-k8s pulls ahead. Installers, etcd and the kubelet are in a namespace of containerd
that it does not see.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import health, pacing
from talostack.nodes.configure import read_machine, record_staged, send_config
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet
from talostack.plan.image_limits import LOWERED, NEEDED_UNTIL

POLL_INTERVAL = 3
# How long an update leaves a clean-up that is alive to put its limits back.
_SECONDS_TO_GIVE_WAY = 30


def limits_of(config: MachineConfig) -> dict[str, Any]:
    return {key: value for key, value in config.kubelet_settings.items() if key in LOWERED}


def with_limits(config: MachineConfig, limits: Mapping[str, Any]) -> MachineConfig:
    others = {key: value for key, value in config.kubelet_settings.items() if key not in LOWERED}
    return config.with_kubelet_settings(others | dict(limits))


def lower(session: Session, target: Target) -> None:
    """Lowers the limits in the running config, so that no other change is undone. The kubelet restarts; pods stay."""
    config = read_machine(session, target).config
    if limits_of(config) != LOWERED:
        send_config(session, target, with_limits(config, LOWERED), "no-reboot")
    health.wait_until_serving(session, target)


def put_back(session: Session, target: Target, limits: Mapping[str, Any]) -> None:
    """Restores the limits, unless an update has set them since."""
    config = read_machine(session, target).config
    if limits_of(config) == LOWERED:
        send_config(session, target, with_limits(config, limits), "no-reboot")
        # Applying a config drops a staged one, which the next plan has to stage again.
        record_staged(session, target, None)


@contextlib.contextmanager
def keeping_images(session: Session, targets: Sequence[Target], seconds: float) -> Iterator[None]:
    """Keeps clean-ups off these nodes during the block, for at most `seconds`.

    An update announces itself and then reads the limits. A clean-up lowers them and then checks for an update.
    So whichever starts first, one sees the other.
    """

    def announce(value: str | None) -> None:
        session.retry("the Kubernetes API", lambda: session.kubernetes.annotate_cluster(NEEDED_UNTIL, value))

    announce((pacing.now() + timedelta(seconds=seconds)).isoformat(timespec="seconds"))
    try:
        _end_clean_up(session, targets)
        yield
    finally:
        with contextlib.suppress(TalostackError):
            announce(None)


def _end_clean_up(session: Session, targets: Sequence[Target]) -> None:
    def lowered(among: Sequence[Target]) -> list[Target]:
        return [each for each in among if limits_of(read_machine(session, each).config) == LOWERED]

    def ended() -> None:
        if left := lowered(found):
            raise NotYet(f"{left[0].name} still has the low age limit")

    found = lowered(targets)
    with contextlib.suppress(TalostackError):
        session.until("prune-images to end", ended, _SECONDS_TO_GIVE_WAY)
    for target in found:
        # This matters if the clean-up was killed. The next converge sets the declared limit.
        put_back(session, target, {})
        health.wait_until_serving(session, target)
