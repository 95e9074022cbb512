"""The one base error."""

from talostack import messages


class TalostackError(Exception):
    """A failure whose message is written for users and holds no secret."""

    def __str__(self) -> str:
        return messages.safe(super().__str__())
