"""The kinds of value that inputs take, apart from addresses.

Each accepts harmless variations, such as spaces or another case, and returns one normal form.
"""

import contextlib
import re
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator

from talostack.spec import versions
from talostack.spec.documents import format_scalar
from talostack.spec.layouts.v1_14 import GENERATED_KINDS
from talostack.spec.problems import Invalid, suggest

T = TypeVar("T")

_DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
_LABEL_PART = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_MAX_DAYS = 3650
TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def _verbatim(value: Any) -> Any:
    return format_scalar(value) if isinstance(value, str | int | float) else value


def _text(value: Any) -> Any:
    value = _verbatim(value)
    return value.strip() if isinstance(value, str) else value


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise Invalid("it is a boolean", "Give a whole number")
    return value


def _without_repeats(values: list[T]) -> list[T]:
    return list(dict.fromkeys(values))


Text = Annotated[str, BeforeValidator(_text)]
Verbatim = Annotated[str, BeforeValidator(_verbatim)]
Number = Annotated[int, BeforeValidator(_number)]
Flag = Annotated[bool, BeforeValidator(lambda value: value.strip() if isinstance(value, str) else value)]
Unique = Annotated[list[T], AfterValidator(_without_repeats)]


def one_of(*choices: str) -> BeforeValidator:
    def choose(value: Any) -> str:
        if not isinstance(word := _text(value), str):
            raise Invalid("it has the wrong type", f"Give one of: {', '.join(choices)}")
        for choice in choices:
            if choice.lower() == word.lower():
                return choice
        raise Invalid(f"'{word}' is not a choice", suggest(word, choices))

    return BeforeValidator(choose)


def matching(pattern: str, what: str, fix: str, normalise: Callable[[str], str] = str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, normalise(text), re.ASCII):
            raise Invalid(f"{text!r} is not {what}", fix)
        return normalise(text)

    return AfterValidator(check)


def checked_by(check: Callable[[Any], object]) -> AfterValidator:
    """Runs a function that raises Invalid, and keeps the value as it is."""

    def unchanged(value: Any) -> Any:
        check(value)
        return value

    return AfterValidator(unchanged)


def _version(text: str, example: str) -> str:
    """Returns the version without its `v` and without leading zeros. It has to be valid as an image's tag."""
    with contextlib.suppress(ValueError):
        if match := re.fullmatch(r"[vV]?(\d{1,4})\.(\d{1,4})\.(\d{1,4})(-[0-9a-z.]+)?", text, re.ASCII):
            return str(versions.parse(f"{int(match[1])}.{int(match[2])}.{int(match[3])}{match[4] or ''}"))
    raise Invalid(f"'{text}' is not a full version", f"Give three numbers, such as {example}")


def _talos_version(text: str) -> str:
    version = _version(text, "v1.12.6")
    if not versions.OLDEST_TALOS <= versions.series(version) <= versions.NEWEST_TALOS:
        known = " to ".join(map(versions.format_series, (versions.OLDEST_TALOS, versions.NEWEST_TALOS)))
        raise Invalid(f"Talos {version} is not supported", f"Use a release from {known}")
    return f"v{version}"


def _contract(text: str) -> str:
    text, oldest, newest = text.lower(), versions.OLDEST_TALOS, versions.NEWEST_TALOS
    if not re.fullmatch(r"v?\d\.\d\d?(\.\d+)?", text, re.ASCII) or not oldest <= versions.series(text) <= newest:
        known = f"v{versions.format_series(oldest)} to v{versions.format_series(newest)}"
        raise Invalid(f"'{text}' is not a supported contract", f"Use one from {known}, including the v")
    return "v" + versions.format_series(versions.series(text))


def seconds(duration: str) -> int:
    return sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)([dhms])", duration))


def _duration(text: str) -> str:
    compact = text.replace(" ", "").lower()
    if not re.fullmatch(r"(\d{1,9}[dhms])+", compact, re.ASCII) or not seconds(compact):
        raise Invalid(f"'{text}' is not a length of time", "Write it like 90s, 10m, 1h30m or 7d")
    if seconds(compact) > _MAX_DAYS * _SECONDS["d"]:
        raise Invalid(f"'{text}' is too long", f"Give at most {_MAX_DAYS}d")
    return compact


def _label_key(text: str) -> str:
    prefix = text.rpartition("/")[0]
    if len(prefix) > 253 or not re.fullmatch(rf"({DNS_NAME}/)?{_LABEL_PART}", text):
        fix = "Use up to 63 letters, digits, '-', '_' and '.', after an optional prefix like example.com/"
        raise Invalid(f"'{text}' is not a Kubernetes key", fix)
    return text


def _taint(text: str) -> str:
    value, _, effect = (part.strip() for part in text.rpartition(":"))
    known = next((known for known in TAINT_EFFECTS if known.lower() == effect.lower()), None)
    if not known or not re.fullmatch(f"({_LABEL_PART})?", value):
        fix = f"Write VALUE:EFFECT or EFFECT, where EFFECT is one of {', '.join(TAINT_EFFECTS)}"
        raise Invalid(f"'{text}' is not a taint", fix)
    return f"{value}:{known}"


def _extension(text: str) -> str:
    return (text if "/" in text else f"siderolabs/{text}").lower()


_HOST_NAME_FIX = "Use lower-case letters, digits and '-', with no '-' at either end"
_VALUE_FIX = "Use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at both ends"
_IMAGE = r"[a-zA-Z0-9.-]+(:\d+)?(/[a-z0-9._-]+)+(:[\w.-]+)?(@sha256:[0-9a-f]{64})?"

Name = Annotated[Text, matching(_DNS_LABEL, "usable in a host name", _HOST_NAME_FIX)]
NodeName = Annotated[Text, matching(DNS_NAME, "usable in a host name", _HOST_NAME_FIX)]
Reference = Annotated[Text, matching(r"[^\x00-\x1f]{1,255}", "a name or id", "Give 1 to 255 characters")]
TalosVersion = Annotated[Text, AfterValidator(_talos_version)]
KubernetesVersion = Annotated[Text, AfterValidator(lambda text: _version(text, "1.34.3"))]
Contract = Annotated[Text, AfterValidator(_contract)]
GeneratedKind = Annotated[str, one_of(*GENERATED_KINDS)]
Duration = Annotated[Text, AfterValidator(_duration)]
LabelKey = Annotated[Text, AfterValidator(_label_key)]
TextOrEmpty = Annotated[Text, BeforeValidator(lambda value: "" if value is None else value)]
LabelValue = Annotated[TextOrEmpty, matching(f"({_LABEL_PART})?", "a label value", _VALUE_FIX)]
Taint = Annotated[Text, AfterValidator(_taint)]
Extension = Annotated[
    Text, matching(r"[a-z][\w.-]*/[\w.-]+", "an extension", "Write it like siderolabs/iscsi-tools", _extension)
]
KernelArg = Annotated[Text, matching(r"[!-~]+", "one kernel argument", "Give each as an item, without spaces")]
SchematicId = Annotated[Text, matching(r"[0-9a-f]{64}", "a schematic id", "Give 64 hex digits", str.lower)]
ImageReference = Annotated[Text, matching(_IMAGE, "an image", "Write it like registry.example/installer:v1.12.6")]
