"""The ways in which the command fails, each with its exit code."""

from collections.abc import Mapping

from talostack.errors import TalostackError
from talostack.sources.openstack.rules import throttling, unreadable

FAILED = 1


class BadInput(TalostackError):
    status = 2


class NotConfirmed(TalostackError):
    status = 3


class Locked(TalostackError):
    status = 4


class CutShort(TalostackError):
    pass


class Unreadable(TalostackError):
    """The run ended in its refresh, before any change."""

    def __init__(self, statuses: Mapping[str, str]) -> None:
        super().__init__(unreadable.as_error(statuses))
        self.statuses = statuses


class Throttled(TalostackError):
    """By a 429, in a run that is safe to repeat."""

    def __init__(self, service: str) -> None:
        super().__init__(throttling.as_error(service))
        self.service = service


def status_of(error: Exception) -> int:
    return error.status if isinstance(error, BadInput | NotConfirmed | Locked) else FAILED
