"""The provider's log, on its way to the engine."""

from typing import Any

from pulumi.runtime import settings

from talostack import messages
from talostack.nodes.reporting import MARK


def make_safe() -> None:
    """For all that this Construct logs, ours and the SDK's. Each Construct has a connection of its own."""
    if (engine := settings.get_engine()) is None:
        return
    send = engine.Log

    def log(request: Any) -> Any:
        # A report is JSON for the command, and hiding the end of a URL would take its closing quote too.
        clean = messages.escaped if request.message.startswith(MARK) else messages.safe
        request.message = clean(request.message)
        return send(request)

    engine.Log = log
