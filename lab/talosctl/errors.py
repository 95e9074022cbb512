from collections.abc import Sequence


class Failure(Exception):
    """What talosctl prints before it exits with 1."""


class NotSimulated(Failure):
    def __init__(self, what: str) -> None:
        super().__init__(f"the lab's stand-in for talosctl does not simulate {what}")


def listed(problems: Sequence[str]) -> str:
    """Several errors, as Talos prints them."""
    count = "1 error" if len(problems) == 1 else f"{len(problems)} errors"
    return f"{count} occurred:\n" + "".join(f"\t* {problem}\n" for problem in problems)
