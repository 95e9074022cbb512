"""What the `talostack` command asks of bare-metal machines."""

from collections.abc import Iterator

from talostack.clients import tls
from talostack.clients.parallel import in_parallel
from talostack.clients.talos import queries
from talostack.clients.talos.api import QUICK
from talostack.clients.talos.rpc import Call, Channel
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.plan.diagnosis import Contact
from talostack.project.folder import Project
from talostack.sources.commands import SourceCommands
from talostack.spec.nodes import declared_nodes


def _signs_of_cluster(project: Project) -> Iterator[str]:
    """Asks only the control planes, because workers may outlive a destroy."""
    nodes = declared_nodes(project.files.declaration.spec) if project.files else ()
    machines = {each.name: each.machine.address for each in nodes if each.is_control_plane and each.machine}
    contacts = dict(zip(machines, in_parallel(_contact, list(machines.values())), strict=True))
    if configured := [name for name, each in contacts.items() if each in (Contact.ANSWERED, Contact.UNTRUSTED)]:
        yield f"Talos runs with a config on {', '.join(configured)}"
    elif contacts and set(contacts.values()) == {Contact.UNREACHABLE}:
        raise TalostackError("none of its control planes answers")


def _contact(address: str) -> Contact | None:
    """Returns how a call without a certificate fails. It succeeds, and this returns None, only in maintenance mode."""
    call = Call(None, queries.MACHINE_STATUS)
    try:
        Channel([address], [tls.anonymous()]).exchange([call], QUICK)
        call.answer()
    except TalosError as error:
        return error.contact
    return None


COMMANDS = SourceCommands(_signs_of_cluster)
