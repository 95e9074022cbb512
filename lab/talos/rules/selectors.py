"""Which disks a config means: the install selector, and the part of CEL that disk selectors use."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from lab.talos.config import Json

_UNITS = {
    f"{prefix}{kind}B": base**power
    for power, prefixes in enumerate(("kK", "M", "G", "T", "P", "E"), 1)
    for prefix in prefixes
    for kind, base in (("", 1000), ("i", 1024))
}
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|&&|\|\||!(?!=)|(?<=\d)u\b""")
# Python's `~` binds as tightly as CEL's `!`, which its `not` does not.
_PYTHON = {"&&": " and ", "||": " or ", "!": "~", "u": ""}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}
_METHODS: dict[str, Callable[[str, str], bool]] = {
    "startsWith": str.startswith,
    "endsWith": str.endswith,
    "contains": operator.contains,
    "matches": lambda text, pattern: re.search(pattern, text) is not None,
}
_TYPES = {
    "nvme": 'disk.transport == "nvme"',
    "sd": 'disk.transport == "mmc"',
    "hdd": "disk.rotational",
    "ssd": "!disk.rotational",
}
_PATTERNS = {"uuid": "uuid", "wwid": "wwid", "model": "model", "serial": "serial", "modalias": "modalias"}


class UnknownExpression(Exception):
    pass


def glob(pattern: str, text: str) -> bool:
    """Matches a glob as Talos does, where `*` is the only wildcard."""
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text) is not None


def install_expression(selector: Json) -> str:
    terms = []
    if size := re.fullmatch(r"\s*([<>=]*)\s*([\d.]+)\s*([a-z]*)\s*", str(selector.get("size", "")).lower()):
        units = {name.lower(): value for name, value in _UNITS.items()}
        unit = units.get(size[3].removesuffix("b") + "b", 1)
        terms.append(f"disk.size {size[1] or '=='} {int(float(size[2]) * unit)}u")
    patterns = _PATTERNS | {"busPath": "bus_path"}
    terms += [f'glob("{selector[key]}", disk.{name})' for key, name in patterns.items() if selector.get(key)]
    terms += ['disk.transport != ""', *([_TYPES[selector["type"]]] if selector.get("type") else [])]
    return " && ".join([*terms, "!disk.readonly", "!disk.cdrom"])


def matches(expression: str, disk: Json, *, system_disk: bool) -> bool:
    text = _TOKEN.sub(lambda token: _PYTHON.get(token[0], token[0]), expression)
    try:
        tree = ast.parse(f"({text})", mode="eval")
    except SyntaxError:
        raise UnknownExpression(expression) from None
    return bool(_value(tree.body, {**_UNITS, "true": True, "false": False, "disk": disk, "system_disk": system_disk}))


def _value(node: ast.expr, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in names:
            return names[name]
        case ast.Attribute(ast.Name("disk"), field):
            return names["disk"].get(field, "")
        case ast.List(items):
            return [_value(item, names) for item in items]
        case ast.UnaryOp(ast.Invert(), operand):
            return not _value(operand, names)
        case ast.BoolOp(kind, operands):
            return (all if isinstance(kind, ast.And) else any)(_value(each, names) for each in operands)
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(left, names), _value(right, names))
        case ast.Call(ast.Name("glob"), [pattern, text]):
            return glob(_value(pattern, names), _value(text, names))
        case ast.Call(ast.Attribute(items, "exists"), [ast.Name(name), test]):
            return any(_value(test, {**names, name: item}) for item in _value(items, names))
        case ast.Call(ast.Attribute(text, method), [argument]) if method in _METHODS:
            return _METHODS[method](_value(text, names), _value(argument, names))
    raise UnknownExpression(ast.unparse(node))
