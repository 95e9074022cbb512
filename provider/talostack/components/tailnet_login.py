"""Making sure that a control plane can log in to its tailnet again, before a restore wipes its login."""

from talostack.config import tailnet
from talostack.policy import restore
from talostack.spec.tailscale import Tailscale
from talostack.steps import health
from talostack.steps.configure import read_machine, send_config
from talostack.steps.session import Session
from talostack.steps.tasks import Target


def prepare(session: Session, target: Target, declared: Tailscale) -> None:
    """No update can bring a new key to a cluster without quorum."""
    health.wait_for_door(session, target, restore.AGAIN)
    config = read_machine(session, target).config
    if (wanted := tailnet.with_login(config, declared)) != config:
        send_config(session, target, wanted, "no-reboot")
