"""The Pulumi process that started this provider. Construct is not told which command it serves."""

import contextlib
import functools
import itertools
from collections.abc import Sequence

import psutil

UP, REFRESH, DESTROY = "up", "refresh", "destroy"
_COMMANDS = {
    **dict.fromkeys(("up", "update"), UP),
    **dict.fromkeys(("preview", "pre"), "preview"),
    **dict.fromkeys(("destroy", "down", "dn"), DESTROY),
    "refresh": REFRESH,
    "watch": "watch",
}
# Flags may come before the command, and the value of these is the user's own word.
_WITH_ANY_VALUE = ("-C", "--cwd", "-s", "--stack", "-m", "--message")


def process() -> psutil.Process | None:
    with contextlib.suppress(psutil.Error):
        return next(filter(_is_engine, psutil.Process().parents()), None)
    return None


def _is_engine(process: psutil.Process) -> bool:
    return "pulumi" in process.name() and not process.name().startswith(("pulumi-language-", "pulumi-resource-"))


def command_in(argv: Sequence[str]) -> str | None:
    words = (word for before, word in itertools.pairwise(argv) if before not in _WITH_ANY_VALUE)
    return next((_COMMANDS[word] for word in words if word in _COMMANDS), None)


@functools.cache
def command() -> str | None:
    with contextlib.suppress(psutil.Error):
        return command_in(engine.cmdline()) if (engine := process()) else None
    return None


def only_reads_the_program() -> bool:
    """Returns whether this is a refresh or a destroy. With --run-program they call Construct, but create nothing."""
    return command() in (REFRESH, DESTROY)
