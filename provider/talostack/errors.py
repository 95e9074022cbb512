"""The base error, and the kinds of failure that the `talostack` command tells apart."""

from talostack import messages


class TalostackError(Exception):
    """A failure whose message is written for users and holds no secret."""

    exit_code = 1

    def __str__(self) -> str:
        return messages.safe(super().__str__())


class BadInput(TalostackError):
    """The user has to change a file, an option or the state before a retry can succeed."""

    exit_code = 2


class NotConfirmed(TalostackError):
    """A deletion needs a confirmation that was not given."""

    exit_code = 3


class Locked(TalostackError):
    """Another run holds the stack's lock or the cluster's lease."""

    exit_code = 4


class PlanExceeded(TalostackError):
    """An update found more to do than its preview showed, and did none of that."""


class Incomplete(TalostackError):
    """An update did all that it safely could, and declared work is left."""
