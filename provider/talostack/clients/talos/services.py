"""Talos's list of services. Its resources tell neither that one has failed, nor why."""

from talostack import messages
from talostack.clients.talos.protobuf import Message
from talostack.clients.talos.rpc import Question
from talostack.plan.services import Service

_LONGEST_EVENT = 600


def _services(replies: list[Message]) -> dict[str, Service]:
    listed = (each for reply in replies for node in reply.parts(1) for each in node.parts(2))
    return {each.text(1): Service(each.text(2), _last_event(each)) for each in listed}


def _last_event(service: Message) -> str:
    """It may quote a mirror's URL. Once the text is cut, nothing could tell the password in it."""
    return " ".join(messages.without_credentials(service.part(3).part(1).text(1)).split())[:_LONGEST_EVENT]


SERVICE_LIST = Question("/machine.MachineService/ServiceList", b"", _services)
