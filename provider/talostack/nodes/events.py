"""Records what Talostack does to a cluster, and why, as Kubernetes Events."""

import secrets
import socket
from datetime import UTC, datetime

from talostack import messages
from talostack.clients import http
from talostack.errors import TalostackError
from talostack.nodes.session import Session

SOURCE = "talostack"
_LONGEST = 1024


def record(session: Session, reason: str, why: str, *, node: str | None = None, warning: bool = False) -> None:
    """Records an Event on the Node, or else on the namespace kube-system. If it cannot, it only logs that.

    `reason` is one word in CamelCase, and `why` a sentence.
    """
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    # As a kubelet does, it gives the name as the uid. `kubectl describe` then finds it even for a rebuilt node.
    about = {"kind": "Node", "name": node, "uid": node} if node else {"kind": "Namespace", "name": "kube-system"}
    event = {
        "metadata": {"name": f"{SOURCE}.{secrets.token_hex(8)}"},
        "involvedObject": {"apiVersion": "v1", **about},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": messages.safe(why)[:_LONGEST],
        "source": {"component": SOURCE, "host": socket.gethostname()},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    # Each attempt goes to the next API server. A conflict means that only the reply to an earlier one was lost.
    for attempts_left in reversed(range(max(2, len(session.endpoints.kubernetes_urls)))):
        try:
            with http.ignoring(409):
                session.kubernetes.create_event(event)
            return
        except TalostackError as error:
            if not attempts_left:
                session.log(f"warning: the Event {reason} is not recorded: {error}")
