"""A plain `pulumi destroy` runs no provider that could hold the lease, but it does not start under another's."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from talostack.clients.kubernetes import Kubernetes
from talostack.nodes.lease import Lease
from talostack.nodes.session import kubernetes_as_admin
from talostack.nodes.waiting import Say
from talostack.spec.bundle import KeyPair

VERB = "check-lease"
HELD_BY_COMMAND = "TALOSTACK_LEASE_HELD"


@dataclass(frozen=True, repr=False)
class LeaseCheckTask:
    component_id: str
    kubernetes_urls: list[str]
    kubernetes_ca: KeyPair


def run(task: LeaseCheckTask, say: Say) -> None:
    # `talostack destroy` has the lease itself.
    if not os.environ.get(HELD_BY_COMMAND):
        require_free(task.component_id, lambda: kubernetes_as_admin(task.kubernetes_urls, task.kubernetes_ca), say)


def require_free(component_id: str, connect: Callable[[], Kubernetes], say: Say) -> None:
    Lease(component_id, connect, say, pid=os.getpid()).require_free()
