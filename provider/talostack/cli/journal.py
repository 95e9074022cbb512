"""Showing the rounds of watch: lines with the time, and never a question."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import typer

from talostack.cli.audience import Terminal
from talostack.operations.metrics import Board
from talostack.plan.losses import Loss
from talostack.project.events import Listener
from talostack.project.stacks import Reporter, StackResult


def log(words: str) -> None:
    with contextlib.suppress(OSError):
        typer.echo(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {words}")


@dataclass
class Journal(Terminal):
    board: Board = field(kw_only=True)

    def write(self, words: str) -> None:
        log(words)

    def planned(self, part: StackResult) -> None:
        self._warned.clear()
        self.board.saw(part)
        super().planned(part)

    @property
    def asks(self) -> bool:
        return False

    def answers_for(self, part: StackResult) -> list[Loss]:
        """A --yes of long ago has seen no pod or volume of today's."""
        super().answers_for(part)
        return []

    def confirm(self, deletions: Sequence[str]) -> None:
        if not self.yes:
            Reporter.confirm(self, deletions)
        super().confirm(deletions)

    def waiting(self, what: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def following(self, part: StackResult) -> Iterator[Listener]:
        yield self.log
