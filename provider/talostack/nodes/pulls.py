"""Pulls an image before anything stops for it, so that a bad tag or a blocked registry costs no downtime."""

from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.plan.services import PULL_ADVICE


def pull(session: Session, target: Target, image: str, unaffected: str, namespace: str = "system") -> None:
    """Pulls the image. `unaffected` is a sentence for the error, which says what a failure has left alone."""
    try:
        session.talos.pull(target.address, image, session.deadlines.node, namespace)
    except TalosError as error:
        raise TalostackError(f"{target.name} cannot pull {image}: {error}\n{unaffected} {PULL_ADVICE}") from None


def pull_if_reachable(session: Session, target: Target, image: str, unaffected: str) -> None:
    """Like `pull`, but skips an unreachable node, for which its own step waits later."""
    try:
        pull(session, target, image, unaffected)
    except TalostackError:
        # Ask the node, because a pull from a blocked registry times out with the same error.
        if session.talos.machines([target.address]):
            raise
