"""Builds values from YAML's events, so that a text that exceeds a limit is refused before it is built."""

import base64
import re
from typing import Any

import yaml

from talostack.spec.limits import MAX_DEPTH, MAX_TEXT, MAX_VALUES, MIB
from talostack.spec.problems import Invalid, Path

TAG = "tag:yaml.org,2002:"

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset(["", "~", "null", "Null", "NULL"])
_FORBIDDEN = re.compile("[^\t\n\r -~\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_LINE_END = re.compile(r"\r\n?|\n")
_UNSEEN = {"\t": "a tab", "\xa0": "a no-break space"}


class Plain(str):
    """An unquoted scalar: its reader decides whether it is text, a number or a boolean."""


class Binary(str):
    """The base64 of a `!!binary` scalar that is not text."""


class Reader:
    def __init__(self, text: str, lines: dict[Path, int] | None = None) -> None:
        """If `lines` is given, the reader records in it the line of each key and item."""
        # Files that were joined with `cat` each bring their own BOM.
        self._text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
        self._lines = lines
        self._anchors: dict[str, Any] = {}
        self._values = self._size = 0

    def documents(self) -> list[Any]:
        found = []
        try:
            self._next = _Loader(self._text).get_event
            while (event := self._next()) is not None:
                if isinstance(event, yaml.DocumentStartEvent):
                    found.append(self._value(self._next(), ()))
        except yaml.MarkedYAMLError as error:
            raise _malformed(self._text, error) from None
        except (yaml.YAMLError, UnicodeError):
            raise _unprintable(self._text) from None
        return [document for document in found if document is not None]

    def _value(self, event: Any, path: Path) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                fix = "Define the anchor above it, or quote a value that starts with *"
                raise _at(event, "has an alias whose anchor is not fully defined above it", fix)
            return self._copy(self._anchors[event.anchor], event, len(path))
        if event.tag and event.tag != "!" and not event.tag.startswith(TAG):
            raise _at(event, "has a YAML tag, which nothing here reads", "Quote a value that starts with !")
        is_scalar = isinstance(event, yaml.ScalarEvent)
        self._count(event, len(path) + (not is_scalar), len(event.value) if is_scalar else 0)
        if is_scalar:
            value: Any = _scalar(event)
        else:
            value = self._list(path) if isinstance(event, yaml.SequenceStartEvent) else self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _list(self, path: Path) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            items.append(self._value(event, self._with_line_recorded((*path, len(items)), event)))
        return items

    def _mapping(self, path: Path) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key = self._value(event, path)
            if isinstance(key, Plain) and key == "<<":
                _inherit(inherited, self._value(self._next(), (*path, key)), event)
                continue
            key = event.value if isinstance(event, yaml.ScalarEvent) else key
            if not isinstance(key, str):
                raise _at(event, "has a key that is not text", "Quote it")
            if key in own:
                raise _at(event, "repeats a key of its mapping", "Merge the two entries")
            own[str(key)] = self._value(self._next(), self._with_line_recorded((*path, key), event))
        return inherited | own if inherited else own

    def _copy(self, value: Any, alias: Any, depth: int) -> Any:
        """Returns a copy for each use of an anchor, since callers edit the values that they get."""
        self._count(alias, depth, len(value) if isinstance(value, str) else 0)
        if isinstance(value, dict):
            return {self._copy(key, alias, depth): self._copy(item, alias, depth + 1) for key, item in value.items()}
        return [self._copy(item, alias, depth + 1) for item in value] if isinstance(value, list) else value

    def _count(self, event: Any, depth: int, size: int) -> None:
        self._values += 1
        self._size += size
        if depth > MAX_DEPTH:
            raise _at(event, f"nests more than {MAX_DEPTH} deep", "Flatten it")
        if self._values > MAX_VALUES or self._size > MAX_TEXT:
            limit = f"{MAX_TEXT // MIB} MiB" if self._size > MAX_TEXT else f"{MAX_VALUES:,} keys and values"
            raise _at(event, f"takes it past {limit}, with its aliases expanded", "Shrink it, or nest fewer aliases")

    def _with_line_recorded(self, path: Path, event: Any) -> Path:
        if self._lines is not None:
            self._lines[path] = event.start_mark.line + 1
        return path


def _scalar(event: Any) -> str | None:
    text: str = event.value
    if event.implicit[0] and not event.style:
        return None if text in _NULLS else Plain(text)
    kind = (event.tag or "").removeprefix(TAG)
    if kind == "binary":
        return _unpacked(event)
    return None if kind == "null" else Plain(text) if kind in ("int", "float", "bool", "merge") else text


def _unpacked(event: Any) -> str:
    try:
        data = base64.b64decode(event.value)
    except ValueError:
        raise _at(event, "is not base64", "Remove the tag !!binary") from None
    try:
        return data.decode()
    except UnicodeDecodeError:
        return Binary(base64.b64encode(data).decode())


def _inherit(inherited: dict[str, Any], bases: Any, event: Any) -> None:
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, dict):
            raise _at(event, "merges a value that is not a mapping", "Point << at a mapping")
        inherited.update({key: item for key, item in base.items() if key not in inherited})


def _at(event: Any, cause: str, fix: str) -> Invalid:
    return Invalid(f"line {event.start_mark.line + 1} {cause}", fix)


def _malformed(text: str, error: yaml.MarkedYAMLError) -> Invalid:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    cause = re.sub(r" '.{2,}'", "", error.problem or "")
    # A quote or a bracket that is left open is noticed only lines later.
    if error.context_mark and (start := error.context_mark.line + 1) != line and "block" not in (error.context or ""):
        cause += f", in what starts on line {start}"
    nearby = "".join(_LINE_END.split(text, line)[max(line - 2, 0) : line])
    cause += "".join(f"; there is {name} in it or just above" for each, name in _UNSEEN.items() if each in nearby)
    return Invalid(f"line {line} is not valid YAML ({cause})", "Check indents and quotes")


def _unprintable(text: str) -> Invalid:
    found = _FORBIDDEN.search(text)
    line = len(_LINE_END.findall(text, 0, found.start())) + 1 if found else 1
    if found and found[0] == "\0":
        return Invalid(f"line {line} has a zero byte, as UTF-16 has when it is read as UTF-8", "Save it as UTF-8")
    return Invalid(f"line {line} has a control character, which YAML forbids", "Remove it, or save the text as UTF-8")
