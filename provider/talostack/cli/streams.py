"""The command's two streams, which escape whatever text is written to them."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, TextIO, cast

from talostack import messages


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
    # A stream that was closed before the start is None.
    out, err = (stream and cast(TextIO, _Escaping(stream)) for stream in (sys.stdout, sys.stderr))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        yield


def unescaped(stream: TextIO) -> TextIO:
    """For our own colours and moves of the cursor."""
    return getattr(stream, "unescaped", stream)
