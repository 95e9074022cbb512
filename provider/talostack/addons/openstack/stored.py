"""The verbs and records of the step that manages an add-on's application credential."""

from dataclasses import dataclass, field
from typing import Any

KEEP, REMOVE = "keep-credential", "remove-credential"


@dataclass(frozen=True)
class Credential:
    id: str
    secret: str = field(repr=False)
    owner: str
    """The id of the user who made it. Empty if that is not known."""


@dataclass(frozen=True, repr=False)
class Task:
    """It stays in the state for the `delete`, which has no provider to ask, and is the same for every user."""

    name: str
    owner: str
    settings: dict[str, Any]
    """The provider's, as CloudSettings takes them."""
    variables: dict[str, str]
    """The login that the program gives the provider, if it does."""

    @property
    def topic(self) -> str:
        return f"credential {self.name}"


@dataclass(frozen=True, repr=False)
class Order:
    """What the provider hands over for one run."""

    url: str
    token: str
    kept: Credential | None
    """The one that exists, and stays."""
    in_use: str | None
    """The id that the pods have."""
