"""Making sure that a control plane can log in to its tailnet again, before a restore wipes its login."""

from talostack.backup.rules import restore
from talostack.machineconfig.settings import with_tailscale_login
from talostack.nodes import health
from talostack.nodes.configure import read_machine, send_config
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.spec.tailscale import Tailscale


def prepare(session: Session, target: Target, declared: Tailscale) -> None:
    """No update can bring a new key to a cluster without quorum."""
    health.wait_for_tailnet_name(session, target, restore.AGAIN)
    config = read_machine(session, target).config
    if (wanted := with_tailscale_login(config, declared)) != config:
        send_config(session, target, wanted, "no-reboot")
