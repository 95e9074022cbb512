"""Keeps the OpenStack provider from starting a server that is off.

Its input `power_state` defaults to `active`, so after a refresh it would start any server. Ignoring the input does not
always work: a refresh also saves statuses such as `error` in it, which the provider's own check then rejects.
"""

from typing import NamedTuple

_ACTIVE = "active"
_OFF = ("shutoff", "paused", "shelved_offloaded")
# The provider reads these too, but takes none as an input. It makes no change to a server in the first three.
_REJECTED = ("error", "migrating", "build", "shelved")


class Power(NamedTuple):
    is_ignored: bool = False
    value: str | None = None


def unchanged(saved: str | None, status: str | None) -> Power:
    """Returns how to declare the input. The engine has the saved value, or Nova's status if it has refreshed.

    `status` is None if Nova did not tell. Any value could then start or stop the server.
    """
    if not status:
        return Power(is_ignored=True)
    possible = {saved or _ACTIVE, status.lower()}
    off = next((each for each in _OFF if each in possible), None)
    return Power(value=off) if possible & set(_REJECTED) else Power(is_ignored=bool(off))
