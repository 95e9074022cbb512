"""The step that makes a control plane ready to be wiped and restored."""

from dataclasses import dataclass
from typing import Any

from talostack.backup.rules import restore
from talostack.machineconfig.settings import with_tailscale_login
from talostack.nodes import disks, health
from talostack.nodes.configure import read_machine, send_config
from talostack.nodes.session import Session
from talostack.nodes.tasks import OneOffTask, Target
from talostack.plan.disks import Ephemeral
from talostack.spec.tailscale import Tailscale


@dataclass(frozen=True, repr=False)
class PrepareTask(OneOffTask):
    target: Target
    ephemeral: Ephemeral | None
    tailscale: dict[str, Any] | None
    """That input, if the tailnet is the way to the node."""


def prepare(session: Session, task: PrepareTask) -> None:
    disks.provide(session, task.target, task.ephemeral)
    if task.tailscale:
        renew_login(session, task.target, Tailscale.model_validate(task.tailscale))


def renew_login(session: Session, target: Target, declared: Tailscale) -> None:
    """Sends today's auth key, as the wipe ends the node's login and no update reaches a cluster without quorum."""
    health.wait_for_tailnet_name(session, target, restore.AGAIN)
    config = read_machine(session, target).config
    if (wanted := with_tailscale_login(config, declared)) != config:
        send_config(session, target, wanted, "no-reboot")
