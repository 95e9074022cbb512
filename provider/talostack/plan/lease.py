"""The run that holds a cluster's lease, and the errors that any other run gets."""

import re
from dataclasses import dataclass

from talostack.errors import Locked

HELD = "Another run holds the cluster's lease"
# Seconds. A holder can miss several renewals, as while the API's address moves.
DURATION, RENEWAL = 60, 5


@dataclass(frozen=True)
class Holder:
    """The run that holds a Lease."""

    token: str
    """Random, for each run."""
    identity: str
    since: str
    seconds: int = DURATION
    version: str = ""
    """It changes with each renewal."""

    def __str__(self) -> str:
        return f"{self.identity}, since {re.sub(r'[.][0-9]+Z$', 'Z', self.since)}"


class Held(Locked):
    """Another run holds the cluster's lease."""


def refusal(holder: Holder) -> Held:
    return Held(
        f"{HELD}: {holder}. No node was changed. Wait for it to end. If it dies, its lease ends by itself after "
        f"{holder.seconds} s."
    )


def loss(holder: Holder | None) -> Held:
    who = f": {holder}" if holder else ", or has held it meanwhile"
    return Held(f"{HELD}{who}. This run stops before its next change. Run it again when the other has ended.")
