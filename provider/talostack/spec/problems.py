"""What is wrong with a declaration. Each problem names the field, the cause and the fix."""

import difflib
import json
import re
from collections.abc import Iterable, Set
from dataclasses import dataclass

from talostack import messages
from talostack.errors import BadInput

Path = tuple[str | int, ...]


def format_path(path: Path) -> str:
    parts = []
    for part in path:
        if isinstance(part, int):
            parts.append(f"[{part}]")
        else:
            parts.append(f".{part}" if re.fullmatch(r"[\w-]+", part) else f"[{json.dumps(part, ensure_ascii=False)}]")
    return "".join(parts).removeprefix(".") or "the declaration"


def is_within(path: Path, roots: Iterable[Path]) -> bool:
    known = roots if isinstance(roots, Set) else set(roots)
    return any(path[:length] in known for length in range(len(path) + 1))


def overlaps(path: Path, others: Iterable[Path]) -> bool:
    """Returns whether the path lies within one of the others, or contains one."""
    return any(path[: len(other)] == other[: len(path)] for other in others)


@dataclass(frozen=True)
class Problem:
    path: Path
    cause: str
    fix: str
    related: tuple[Path, ...] = ()
    """The other fields on which the problem depends."""
    warning: bool = False
    place: str = ""
    """The file and line, if the input came from a file."""

    def __str__(self) -> str:
        end = "" if self.fix.endswith("?") else "."
        if self.place:
            end += f" ({self.place})"
        return messages.one_line(messages.safe(f"{format_path(self.path)}: {self.cause}. {self.fix}{end}"))


class Invalid(ValueError):
    """Raised by a check on one value, which does not know the value's path."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.cause, self.fix = cause, fix

    def at(self, *path: str | int) -> Problem:
        return Problem(path, self.cause, self.fix)


class Refused(BadInput):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(dict.fromkeys(problems))
        count = len(self.problems)
        lines = [f"{count} problem{'s' if count > 1 else ''} in the declaration:"]
        super().__init__("\n".join([*lines, *(f"  - {problem}" for problem in self.problems)]))


def closest(word: str, choices: Iterable[str]) -> str | None:
    def folded(text: str) -> str:
        return text.lower().replace("_", "").replace("-", "")

    by_folded = {folded(choice): choice for choice in choices}
    matches = difflib.get_close_matches(folded(word), by_folded, n=1, cutoff=0.7)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns the fix for a word that is none of the choices."""
    ordered = sorted(choices)
    match = closest(word, ordered)
    return f"Did you mean '{match}'?" if match else f"Use one of: {', '.join(ordered)}"
