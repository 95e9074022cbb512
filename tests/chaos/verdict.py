"""The result of a round, or of one mistake."""

import contextlib
import re
from dataclasses import dataclass, field

_SHOWN = 3000


@dataclass
class Verdict:
    edits: list[str]
    struck: list[dict] = field(default_factory=list)
    recovery: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """By the promise that was broken."""
    converged: bool = False
    """Whether another round can follow, be it only after an `up` more than was promised."""
    seconds: int = 0

    @contextlib.contextmanager
    def checking(self, promise):
        try:
            yield
        except Exception as error:
            message = re.sub(r"(?s)\nOutputs:.*?\nResources:", "", str(error))
            self.failures.setdefault(promise, f"{type(error).__name__}: {message[-_SHOWN:]}")
