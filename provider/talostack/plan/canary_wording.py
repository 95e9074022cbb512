"""Puts canaries and their soaks into words for users."""

import math

from talostack.plan.canaries import Soak
from talostack.plan.canary_record import Canary, Stage


def of_seconds(seconds: float) -> str:
    """Returns a length of time as the inputs write it, such as `1h30m`."""
    minutes, rest = divmod(math.ceil(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"


def of_change(soak: Soak) -> str:
    return soak.step or "its pool's change"


def of_soak(soak: Soak) -> str:
    change = f" with {soak.step}" if soak.step else ""
    return f"Soak the canary {soak.node}{change} for {of_seconds(soak.rules.seconds)}{_cost(soak)}"


def of_resumed(soak: Soak, canary: Canary | None) -> str:
    if canary and canary.stage is Stage.FAILED:
        return f"{of_soak(soak)}. It failed its last soak, as {canary.failure}"
    if canary and canary.soaked and canary.goal == soak.goal:
        left = of_seconds(max(0, soak.rules.seconds - canary.soaked))
        return f"Soak the canary {soak.node} for the remaining {left}{_cost(soak)}"
    return of_soak(soak)


def _cost(soak: Soak) -> str:
    count = len(soak.rules.checks)
    checks = f" and pass {count} check{'s' if count > 1 else ''}" if count else ""
    return f": it must stay Ready{checks} before any other node starts"


def of_failure(canary: Canary, output: str = "") -> str:
    return (
        f"The canary {canary.node} failed its soak, as {canary.failure}{output and f' ({output})'}. The other nodes "
        "wait. Correct or undo the edit, which then goes to that node first. Otherwise the next update soaks it again."
    )
