"""What `talostack recover` tells the component, and what each step does in such a run: it changes no machine."""

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from talostack import codec
from talostack.certificates.rules import renewal
from talostack.certificates.steps.credentials import issue
from talostack.errors import TalostackError
from talostack.machineconfig import credentials
from talostack.nodes import pacing, run_socket, tasks, waiting
from talostack.nodes.reporting import HALF_RECOVERED
from talostack.nodes.session import NodeEdit, Session
from talostack.plan import observed
from talostack.plan.observed import KubeNode

# The command sets this to the clusters' names, between commas, and hands each Recovery over under this word and one.
_RECOVERING = "TALOSTACK_RECOVERING"
# Each step that a recovery makes has this for its reason. It keeps its verb, for its later runs and its `delete`.
REASON = "recover"
# The steps that hold an old state's secrets stay under names with this ending, until the recovery has ended.
SET_ASIDE = "-before-recovery"


@dataclass(frozen=True, repr=False)
class Recovery:
    cluster: str
    identity: tasks.Identity
    contract: str
    settings: dict[str, str]
    """Those that are fixed at creation, if the backup or the state tells them."""
    is_down: bool
    """The user expects no answer from the cluster."""
    from_backup: bool = True
    has_state: bool = False
    """Whether the stack still had the cluster."""
    nodes: list[str] = field(default_factory=list)
    """Those that the state had."""
    unfinished: list[str] = field(default_factory=list)
    """The certificates of the state's CAs that are newer than the identity's."""


@contextlib.contextmanager
def serving(*recoveries: Recovery) -> Iterator[dict[str, str]]:
    """Serves these to the provider, and yields the variables that make the engine's runs a recovery."""
    with run_socket.serving({f"{_RECOVERING}/{each.cluster}": codec.encode(each) for each in recoveries}) as folder:
        yield {_RECOVERING: ",".join(each.cluster for each in recoveries), run_socket.FOLDER: folder}


@functools.cache
def under_way(cluster: str) -> Recovery | None:
    if not cluster or cluster not in os.environ.get(_RECOVERING, "").split(","):
        return None
    if (text := run_socket.ask(f"{_RECOVERING}/{cluster}")) is None:
        raise TalostackError("The command did not hand the secrets over. Run `talostack recover` again.")
    return codec.decode(Recovery, text)


def refuse_unfinished() -> None:
    """Runs when an update finds the last step of a recovery missing."""
    raise TalostackError(HALF_RECOVERED)


def identify_machine(session: Session, task: tasks.ClaimTask) -> tasks.Claimed | None:
    """So that another machine at its address is still left alone."""
    address = task.expected.own_address or task.expected.address
    with contextlib.suppress(TalostackError):
        for system in session.talos.get(address, "systeminformation"):
            return tasks.Claimed(system.get("uuid", ""))
    return None


def update_record(session: Session, task: tasks.NodeTask) -> None:
    """A machine goes by the id of its claim, which is new. So is what the steps know as the first CAs."""

    def edit(node: KubeNode) -> NodeEdit:
        if not (old := node.record):
            return {}, {}
        server = task.server if task.target.traits.rebuilt_by_reset else old.server
        new = replace(old, server=server, authorities=task.authorities)
        return {}, {observed.RECORD: new.encode()} if new != old else {}

    if not task.was_unreachable:
        session.edit_node(task.target.name, edit)


def issue_credentials(task: tasks.RecoveredAccess, log: waiting.Log) -> tasks.Credentials:
    if (authority := task.kubernetes_ca) is None:
        return issue(task, log)
    now, lifetime = pacing.now(), renewal.LIFETIME
    admin = credentials.kubernetes_client(authority, now, lifetime, credentials.KUBERNETES_ADMINS, "admin")
    return tasks.Credentials(authority.crt, admin, credentials.talos_client(task.talos_ca, now, lifetime))
