"""The verbs and records of the step that manages an add-on's application credential."""

from dataclasses import dataclass, field
from typing import Any

KEEP, REMOVE = "keep-credential", "remove-credential"


@dataclass(frozen=True)
class Credential:
    id: str
    secret: str = field(repr=False)
    owner: str
    """The id of the user who created it, or empty if that is unknown."""


@dataclass(frozen=True, repr=False)
class Task:
    """The step's stdin. It is the same for every user, and has all that a `delete` needs without a provider."""

    name: str
    owner: str
    settings: dict[str, Any]
    """The OpenStack provider's settings, in the form that CloudSettings takes."""
    variables: dict[str, str]
    """The OS_* variables for the login that the program gives the provider, if it gives one."""

    @property
    def topic(self) -> str:
        return f"credential {self.name}"


@dataclass(frozen=True, repr=False)
class Request:
    """What the provider sends the step in one run. It is not saved."""

    url: str
    token: str
    kept: Credential | None
    """The existing credential, if it is still valid."""
    in_use: str | None
    """The id that the pods have."""
