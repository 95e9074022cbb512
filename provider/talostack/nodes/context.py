"""What a step knows about the run that started it. A step has three channels:

- Its stdin is saved in the state. It has the task, or for a large task a ticket and what the `delete` needs.
- The run socket has the RunContext and the tasks behind the tickets. The step reports a failed `delete` over it.
- The launcher finds Python, and names a file with the settings of the last update, for a run without a provider.
"""

import contextlib
import enum
import os
from dataclasses import dataclass, replace
from pathlib import Path

from talostack import codec
from talostack.errors import TalostackError
from talostack.nodes import run_socket
from talostack.nodes.tasks import Access, SessionSettings

# The launcher sets these two: its own key, and the path of the file with the last update's settings.
KEY, LAST_SETTINGS = "TALOSTACK_LAUNCHER", "TALOSTACK_CURRENT_TERMS"


class Mode(enum.StrEnum):
    UPDATE = "update"
    RECOVER = "recover"
    DESTROY = "destroy"


@dataclass(frozen=True, repr=False)
class RunContext:
    """The defaults are those of a plain destroy, in which no provider runs."""

    mode: Mode = Mode.DESTROY
    key: str = ""
    """The launcher's key. The context is served under it."""
    access: Access | None = None
    """Today's credentials, addresses and limits, and the progress of the run."""

    @classmethod
    def load(cls) -> "RunContext":
        text = run_socket.ask(os.environ.get(KEY, ""))
        return codec.decode(cls, text) if text else cls()

    @property
    def is_destroy(self) -> bool:
        return self.mode is Mode.DESTROY

    @property
    def failure_topic(self) -> str:
        """A node's step marks this topic when its `delete` fails."""
        return f"failed {self.key}"

    @property
    def error_topic(self) -> str:
        """The provider publishes here the error with which the run's last step is to fail."""
        return f"error {self.key}"

    def task(self, topic: str) -> str:
        """Returns a task that the provider publishes. Without a context the mode is unknown, so that fails too."""
        if not (text := self.key and run_socket.ask(topic)):
            raise TalostackError("The provider did not send this step its task. Run `pulumi up` again.")
        return text

    def access_for_delete(self, saved: Access) -> Access:
        """Returns the newest access that is known. `saved` is from the step's last run, which may be years old."""
        access = self.access or saved
        settings = access.settings
        with contextlib.suppress(KeyError, OSError):
            if not self.access:
                settings = codec.decode(SessionSettings, Path(os.environ[LAST_SETTINGS]).read_text())
        if self.is_destroy:
            # The user may have withdrawn these consents since the last update.
            limits = replace(settings.limits, allow_loss=[], kept_storage_classes=[])
            settings = replace(settings, limits=limits, run=replace(settings.run, destroying=True))
        return replace(access, settings=settings)
