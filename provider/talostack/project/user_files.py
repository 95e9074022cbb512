"""The one reader of users' text files. A failure names the file, the line and the cause, and never the content."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from talostack.project.failures import BadInput
from talostack.spec import documents, limits
from talostack.spec.problems import Invalid


def read_text(path: Path, if_unreadable: str = "Check the path") -> str:
    """UTF-8 or UTF-16, without its BOM. Line ends stay as they are."""
    try:
        with path.open("rb") as file, blaming(path):
            return documents.decode(file.read(limits.MAX_TEXT + 1))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}. {if_unreadable}.") from None


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Invalid as invalid:
        raise BadInput(f"{path}: {invalid.cause}. {invalid.fix}.") from None
