"""Sets or removes one key of one section in a user's YAML, and leaves every other character as it is."""

import json
import re
from typing import Any

import yaml

from talostack.spec import documents
from talostack.spec.problems import Invalid

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LINE_END = re.compile(r"\r\n?|\n|\Z")


def with_value(text: str, section: str, key: str, value: str | None) -> str:
    """Returns the text with the key set, or removed if the value is None. The text must be one mapping, or empty."""
    before = _content(text, section)
    if documents.dig(before, section, key) == value:
        return text
    desired = {name: each for name, each in (before[section] | {key: value}).items() if each is not None}
    try:
        edited = _edited(text, section, key, value)
        if _content(edited, section) == before | {section: desired}:
            return edited
    except (Invalid, yaml.YAMLError):
        pass
    raise Invalid(f"{section}.{key} cannot be edited in place", f"Write `{section}` out, without anchors or aliases")


def with_comment(text: str, comment: str) -> str:
    return _with_line(text, len(text), f"# {comment}")


def _content(text: str, section: str) -> dict[str, Any]:
    found = documents.load(text)
    if len(found) > 1:
        raise Invalid("it is not one YAML mapping", "Give one document")
    whole: dict[str, Any] = found[0] if found else {}
    return whole | {section: {key: each for key, each in (whole.get(section) or {}).items() if each is not None}}


def _edited(text: str, section: str, key: str, value: str | None) -> str:
    root = next((each for each in yaml.compose_all(text, _Loader) if isinstance(each, yaml.MappingNode)), None)
    heading, body = _entry(root, section)
    name, old = _entry(body, key)
    if value is None:
        return _without(text, name, old, is_inline=body.flow_style) if name else text
    entry = f"{key}: {json.dumps(value, ensure_ascii=False)}"
    if name:
        return text[: name.start_mark.index] + entry + text[_end(text, old) :]
    if isinstance(body, yaml.MappingNode):
        if body.flow_style:
            return _first_in(text, body, entry)
        return _with_line(text, heading.end_mark.index, " " * body.value[0][0].start_mark.column + entry)
    if root and root.flow_style:
        if heading:
            return f"{text[: heading.start_mark.index]}{section}: {{{entry}}}{text[_end(text, body) :]}"
        return _first_in(text, root, f"{section}: {{{entry}}}")
    indent = " " * root.value[0][0].start_mark.column if root else ""
    if heading:
        text = text[: body.start_mark.index] + text[body.end_mark.index :]
        return _with_line(text, heading.end_mark.index, f"{indent}  {entry}")
    # A mapping ends after its last comment, where the next document starts.
    end = root.end_mark.index if root else len(text)
    return _with_line(text[:end], end, f"{indent}{section}:", f"{indent}  {entry}") + text[end:]


def _entry(mapping: Any, key: str) -> tuple[Any, Any]:
    entries = mapping.value if isinstance(mapping, yaml.MappingNode) else ()
    return next((each for each in entries if each[0].value == key), (None, None))


def _end(text: str, node: Any) -> int:
    """Returns where the node's text ends. A block scalar includes its last line end, which has to stay."""
    end: int = node.end_mark.index
    return len(text[:end].rstrip()) if node.style in ("|", ">") else end


def _first_in(text: str, mapping: Any, entry: str) -> str:
    at = text.index("{", mapping.start_mark.index) + 1
    return text[:at] + (f"{entry}, " if mapping.value else entry) + text[at:]


def _without(text: str, key: Any, value: Any, *, is_inline: bool) -> str:
    head, tail = text[: key.start_mark.index], text[_end(text, value) :]
    if is_inline:
        return head + re.sub(r"^\s*, ?", "", tail)
    if blank := re.match(r"[ \t]*(\r\n?|\n|\Z)", tail):
        return head.rstrip(" ") + tail[blank.end() :]
    return head + tail.lstrip(" \t")


def _with_line(text: str, after: int, *lines: str) -> str:
    """Inserts the lines below the line at that position, with the text's own line ends."""
    ends = _LINE_END.findall(text, after)[0], _LINE_END.findall(text)[0] or "\n"
    at = text.index(ends[0], after) + len(ends[0]) if ends[0] else len(text)
    head = text[:at]
    if head and not head.endswith(("\n", "\r")):
        head += ends[1]
    return head + "".join(line + ends[1] for line in lines) + text[at:]
