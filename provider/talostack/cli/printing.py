"""Prints tables to a terminal, plain lines to a pipe, and data for -o."""

import contextlib
import dataclasses
import enum
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO, cast

import typer
import yaml
from pydantic.alias_generators import to_camel
from rich.console import Console
from rich.table import Table
from rich.text import Text

from talostack import codec, messages
from talostack.errors import NotConfirmed

_COLOURS = {
    "green": ("ready", "ok", "done", "in sync", "healthy", "leader"),
    "yellow": ("waiting", "held", "cordoned", "maintenance", "joining", "booting", "learner"),
    "cyan": ("working",),
    "red": ("failed", "broken", "unreachable", "absent", "not ready", "unhealthy", "unknown"),
}
_STYLES = {word: colour for colour, states in _COLOURS.items() for word in states}


class Format(enum.StrEnum):
    YAML = "yaml"
    JSON = "json"


def log(message: str) -> None:
    """Writes to the standard error. It never fails, because clean-up code also logs after the terminal is gone."""
    with contextlib.suppress(OSError):
        typer.echo(messages.safe(message), err=True)


def warn(message: str) -> None:
    log(f"warning: {message}")


def console(*, stderr: bool = False) -> Console:
    """Returns a console that bypasses the escaping, because it sends colours and cursor movements."""
    stream = sys.stderr if stderr else sys.stdout
    return Console(file=getattr(stream, "unescaped", stream), markup=False, highlight=False, emoji=False)


def emit(data: Any, form: Format) -> None:
    plain = json.loads(json.dumps(data, default=_plain))
    typer.echo(json.dumps(plain, indent=2) if form is Format.JSON else yaml.safe_dump(plain, sort_keys=False).rstrip())


def show(form: Format | None, data: Any, lines: Iterable[str]) -> None:
    """Prints the data if the user gave -o, and otherwise the lines."""
    if form:
        emit(data, form)
    else:
        for line in lines:
            typer.echo(line)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {to_camel(key): item for key, item in codec.by_key(value).items()}
    return str(value)


def cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value)) or "-"
    if isinstance(value, dict):
        return ", ".join(f"{key} {cell(item)}" for key, item in value.items() if item is not None) or "-"
    return "-" if value in (None, "") else messages.safe(str(value))


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> Table:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for index, title in enumerate(header):
        grid.add_column(title.upper(), no_wrap=index < len(header) - 1, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(text, _STYLES.get(text, "")) for text in map(cell, row)))
    return grid


def show_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    if sys.stdout.isatty():
        console().print(table(header, rows))
        return
    lines = [[title.upper() for title in header], *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        typer.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def spinner(what: str) -> contextlib.AbstractContextManager[Any]:
    return console(stderr=True).status(Text(cell(what))) if sys.stderr.isatty() else contextlib.nullcontext()


def can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def confirm(deletions: Sequence[str], *, yes: bool) -> None:
    if yes:
        return
    listed = "".join(f"\n  - {each}" for each in deletions)
    if not can_ask():
        raise NotConfirmed(f"There is no terminal to ask in, so it takes --yes to:{listed}")
    typer.echo(f"This cannot be undone:{listed}\nGo ahead? [y/N] ", err=True, nl=False)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise NotConfirmed("Not confirmed, so it is left as it is.")


class _Escaping:
    def __init__(self, stream: TextIO) -> None:
        self.unescaped = stream

    def write(self, text: str) -> int:
        self.unescaped.write(messages.escaped(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unescaped, name)


@contextlib.contextmanager
def escaping() -> Iterator[None]:
    """Escapes the control characters in all that the block writes to the standard output and error."""
    # A stream that was closed before the start is None.
    out, err = (stream and cast(TextIO, _Escaping(stream)) for stream in (sys.stdout, sys.stderr))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        yield
