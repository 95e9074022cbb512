"""The first things that a destroy runs: may the cluster go, and would its network be able to?"""

import os
from dataclasses import dataclass

from talostack.errors import TalostackError
from talostack.steps import tasks, waiting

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


def keep() -> None:
    if not os.environ.get(CONFIRMED):
        raise TalostackError(PROTECTED)


def check(task: DestroyTask, say: waiting.Say) -> None:
    """A cloud that cannot be asked is no reason to stop."""
    if os.environ.get(SKIP) or tasks.UPDATING in os.environ:
        return
    # Late, so that the other steps start without them.
    from talostack.clients import ambient_login
    from talostack.clients.http import HttpError
    from talostack.policy.belongings import Belongings
    from talostack.policy.tenants import tenants

    try:
        api = ambient_login.sign_in(task.cloud, task.project_id, task.region)
        found = tenants(Belongings(api.listing(), task.cluster, task.cluster_id, []))
    except HttpError as error:
        say(f"not looking for load balancers that would block the network, as {error}")
        return
    if refusal := found.refusal("run `talostack sweep --load-balancers`"):
        raise TalostackError(refusal)
    for warning in found.warnings:
        say(warning)
