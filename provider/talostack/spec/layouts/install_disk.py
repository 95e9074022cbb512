"""The install disk as a CEL expression, which is how UnattendedInstallConfig selects it."""

import json
import re
from typing import Any

from talostack.spec import sizes
from talostack.spec.documents import dig
from talostack.spec.layouts.forms import Form

_DEVICE = re.compile(r"""disk\.dev_path == (["'])(?P<path>[^"'\\]+)\1|(["'])(?P<link>[^"'\\]+)\3 in disk\.symlinks""")
_PATTERNS = {"uuid": "uuid", "wwid": "wwid", "model": "model", "serial": "serial", "busPath": "bus_path"}
_TYPES = {
    "nvme": 'disk.transport == "nvme"',
    "sd": 'disk.transport == "mmc"',
    "hdd": "disk.rotational",
    "ssd": "!disk.rotational",
}
# As in Talos's own reading of a diskSelector. A disk without a transport belongs to the device mapper.
_IS_INSTALLABLE = ('disk.transport != ""', "!disk.readonly", "!disk.cdrom")


def _literal(text: Any) -> str:
    return json.dumps(str(text), ensure_ascii=False)


def _device_in(expression: Any) -> str | None:
    found = _DEVICE.fullmatch(str(expression).strip())
    return (found["path"] or found["link"]) if found else None


def _for_device(device: Any) -> str:
    is_link = str(device).startswith(("/dev/disk/", "/dev/mapper/", "/dev/md/"))
    return f"{_literal(device)} in disk.symlinks" if is_link else f"disk.dev_path == {_literal(device)}"


def _for_selector(selector: Any) -> str:
    if expression := dig(selector, "match"):
        return str(expression)
    terms = [f"glob({_literal(text)}, disk.{name})" for key, name in _PATTERNS.items() if (text := dig(selector, key))]
    if size := sizes.parse_condition(str(dig(selector, "size"))):
        terms.append(f"disk.size {size.operator} {size.size}u")
    if kind := _TYPES.get(str(dig(selector, "type"))):
        terms.append(kind)
    return " && ".join([*terms, *_IS_INSTALLABLE])


DEVICE = Form(_device_in, _for_device)
# The oldest format has no form for an expression, so it is read as {match: EXPRESSION}.
SELECTOR = Form(lambda expression: None if _device_in(expression) else {"match": expression}, _for_selector)
