"""What `talostack recover` sends the component, and the steps of a recovery. None of them changes a machine."""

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
from talostack.plan.observed import KubeNode
from talostack.plan.stored import RECORD

# The command sets this to the clusters' names, separated by commas. It serves each Recovery under this name, a slash
# and the cluster's name.
_RECOVERING = "TALOSTACK_RECOVERING"
# The reason of every step that a recovery creates. The step keeps its verb, for later runs and for its `delete`.
REASON = "recover"


@dataclass(frozen=True, repr=False)
class Recovery:
    cluster: str
    identity: tasks.Identity
    contract: str
    settings: dict[str, str]
    """The settings that are fixed at creation, if the backup or the state has them."""
    is_down: bool
    """Whether the user expects the cluster to be unreachable."""
    from_backup: bool = True
    has_state: bool = False
    """Whether the stack still had the cluster."""
    nodes: list[str] = field(default_factory=list)
    """The nodes that the state had."""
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
    """Returns the machine's UUID, so that later runs do not touch another machine at the same address."""
    address = task.expected.own_address or task.expected.address
    with contextlib.suppress(TalostackError):
        for system in session.talos.get(address, "systeminformation"):
            return tasks.Claimed(system.get("uuid", ""))
    return None


def update_record(session: Session, task: tasks.NodeTask) -> None:
    """Updates the Node's record, because a recovery assigns a new id to a machine's claim, and new first CAs."""

    def edit(node: KubeNode) -> NodeEdit:
        if not (old := node.record):
            return {}, {}
        server = task.server if task.target.traits.rebuilt_by_reset else old.server
        new = replace(old, server=server, ca_digest=task.ca_digest)
        return {}, {RECORD: new.encode()} if new != old else {}

    if not task.was_unreachable:
        session.edit_node(task.target.name, edit)


def issue_credentials(task: tasks.RecoveredAccess, log: waiting.Log) -> tasks.Credentials:
    if (ca := task.kubernetes_ca) is None:
        return issue(task, log)
    now, lifetime = pacing.now(), renewal.LIFETIME
    admin = credentials.kubernetes_client(ca, now, lifetime, credentials.KUBERNETES_ADMINS, "admin")
    return tasks.Credentials(ca.crt, admin, credentials.talos_client(task.talos_ca, now, lifetime))
