"""The last thing that the engine runs. It fails if the update has left declared work undone."""

import contextlib
import os
import time
from pathlib import Path

from talostack.errors import Incomplete
from talostack.nodes import tasks

NAME, FAIL = "outcome", "report-undone-work"
# The launcher sets this to a file, which the provider writes the error to.
ERROR_FILE = "TALOSTACK_ERROR_FILE"
# Seconds. After an error the engine starts no further deletion, and some run beside this one.
_HEAD_START = 3


def fail_if_told() -> None:
    """An earlier run's failed `delete` is repeated beside this one. The first takes the file, so they never pile up."""
    if tasks.UPDATING not in os.environ or ERROR_FILE not in os.environ:
        return
    with contextlib.suppress(FileNotFoundError):
        file = Path(os.environ[ERROR_FILE])
        words = file.read_text()
        file.unlink()
        time.sleep(_HEAD_START)
        raise Incomplete(words)
