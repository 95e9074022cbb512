"""The first thing that is ever written to an adopted node."""

from talostack.errors import TalostackError
from talostack.nodes.session import Session
from talostack.nodes.tasks import NodeTask
from talostack.plan import observed
from talostack.plan.observed import Record


def take_over(session: Session, task: NodeTask) -> None:
    """With a record it counts as a node in service, which is neither rebooted unasked nor left with a bad config."""
    target = task.target
    # Its config may hold no name, so Talos is asked.
    found = session.persist(f"the name of {target.name}", lambda: session.talos.get(target.address, "nodename"))
    if (name := next((each["nodename"] for each in found), "a node without a name")) != target.name:
        raise TalostackError(f"{name} answers at the address of {target.name}, {target.address}. It is not touched.")
    record = Record(task.server, target.address, task.shape, adopter=task.adopter)
    session.edit_node(target.name, lambda _: ({}, {observed.RECORD: record.encode()}))
