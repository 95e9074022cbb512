"""The ways in which the command fails, each with its exit code."""

from talostack.errors import TalostackError

FAILED = 1


class BadInput(TalostackError):
    status = 2


class NotConfirmed(TalostackError):
    status = 3


class Locked(TalostackError):
    status = 4


class CutShort(TalostackError):
    pass


class UnfinishedResize(TalostackError):
    pass


def status_of(error: Exception) -> int:
    return error.status if isinstance(error, BadInput | NotConfirmed | Locked) else FAILED
