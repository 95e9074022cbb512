"""Pulling an image before anything stops for it, so that a bad tag or a blocked registry costs no downtime."""

from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.plan.services import PULL_ADVICE


def pull(session: Session, target: Target, image: str, spared: str, namespace: str = "system") -> None:
    """`spared` is the sentence that says what a failure has left alone."""
    try:
        session.talos.pull(target.address, image, session.deadlines.node, namespace)
    except TalosError as error:
        raise TalostackError(f"{target.name} cannot pull {image}: {error}\n{spared} {PULL_ADVICE}") from None


def pull_if_reachable(session: Session, target: Target, image: str, spared: str) -> None:
    """A node that is away is for its own step to wait for."""
    try:
        pull(session, target, image, spared)
    except TalostackError:
        # The error cannot tell, as a pull from a blocked registry just hangs.
        if session.talos.machines([target.address]):
            raise
