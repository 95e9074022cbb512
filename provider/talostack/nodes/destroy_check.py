"""The first things that a destroy runs: may the cluster go, and would its network be able to?"""

import os
from dataclasses import dataclass

from talostack.errors import TalostackError
from talostack.nodes import tasks, waiting

KEEP, CHECK = "keep-cluster", "check-destroy"
SKIP = "TALOSTACK_SKIP_DESTROY_CHECK"
# `talostack destroy` sets this once the user has confirmed.
CONFIRMED = "TALOSTACK_DESTROY_CONFIRMED"
PROTECTED = (
    "The cluster has deletionProtection, so it is kept. Set that to false, and run `pulumi up` first, with "
    "--skip-preview if its preview is refused. That lifts the protection even if it ends with an error."
)


@dataclass(frozen=True)
class DestroyTask:
    """No secrets."""

    cluster: str
    cluster_id: str
    project_id: str
    region: str
    cloud: str | None = None
    """The entry of clouds.yaml that the provider is set to."""
    stack: str | None = None
    """Its full name when the step was made."""


def keep() -> None:
    if not os.environ.get(CONFIRMED):
        raise TalostackError(PROTECTED)


def check(task: DestroyTask, say: waiting.Say) -> None:
    if os.environ.get(SKIP) or tasks.UPDATING in os.environ:
        return
    from talostack.sources.openstack.steps import (
        destroy_probe,  # Late, so that the other steps start without the cloud's clients.
    )

    destroy_probe.look(task, say, f"set {SKIP}=1")
