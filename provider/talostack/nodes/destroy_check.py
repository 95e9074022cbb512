"""The steps with which a destroy starts: the check of deletionProtection, and that of the lease."""

import functools
import os
from dataclasses import dataclass

from talostack.errors import TalostackError
from talostack.nodes import waiting
from talostack.nodes.lease import Lease
from talostack.nodes.session import kubernetes_as_admin
from talostack.spec.bundle import KeyPair

# `talostack destroy` sets this once the user has confirmed.
CONFIRMED = "TALOSTACK_DESTROY_CONFIRMED"
# `talostack destroy` sets this too, as it holds the lease itself.
LEASE_HELD = "TALOSTACK_LEASE_HELD"
PROTECTED = (
    "The cluster has deletionProtection, so it is kept. Set that to false, and run `pulumi up` first, with "
    "--skip-preview if its preview is refused. That lifts the protection even if it ends with an error."
)


@dataclass(frozen=True, repr=False)
class LeaseCheckTask:
    component_id: str
    kubernetes_urls: list[str]
    kubernetes_ca: KeyPair


def keep_cluster() -> None:
    if not os.environ.get(CONFIRMED):
        raise TalostackError(PROTECTED)


def check_lease(task: LeaseCheckTask, log: waiting.Log) -> None:
    """Refuses while another run holds the lease. A plain destroy has no provider that could hold it."""
    if not os.environ.get(LEASE_HELD):
        connect = functools.partial(kubernetes_as_admin, task.kubernetes_urls, task.kubernetes_ca)
        Lease(task.component_id, connect, log, pid=os.getpid()).require_free()
