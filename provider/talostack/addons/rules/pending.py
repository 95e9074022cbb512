"""A Helm release that is stuck."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any


@dataclass(frozen=True)
class Pending:
    """Helm's record of an install or an upgrade that has not ended. It blocks both, and nothing clears it."""

    secret: str
    began: datetime
    values: dict[str, Any] = field(repr=False)

    def is_ours(self, values: dict[str, Any] | None, *, is_saved: bool) -> bool:
        """A killed install saves nothing, so only its values tell it from a release of the user's own."""
        return is_saved or self.values == values
