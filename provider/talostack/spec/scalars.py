"""The types of unquoted YAML scalars, and the errors for text that has been read as a number.

Once YAML or a program has read `1.30` as a number it is 1.3, and what the user wrote cannot be recovered.
"""

import re
from typing import Any

from talostack.spec import documents
from talostack.spec.documents import Plain
from talostack.spec.problems import Invalid, Path, format_path

_TRUE, _FALSE = (
    {spelling for word in words for spelling in (word, word.title(), word.upper())}
    for words in (("true", "yes", "on"), ("false", "no", "off"))
)
_WHOLE = re.compile(r"([-+]?)(0x[0-9a-fA-F]{1,16}|0o?[0-7]{1,22}|0b[01]{1,64}|0|[1-9][0-9]{0,19})")
_FRACTION = re.compile(r"[-+]?(\.[0-9]+|[0-9]+\.[0-9]*)([eE][-+][0-9]+)?|[-+]?\.(inf|Inf|INF|nan|NaN|NAN)")
_VERSION_KEY = re.compile(r"(^|[_.-])(?i:tag|version|revision)$|[a-z](Tag|Version|Revision|Compatibility)$")
# In a machine config, a pod or a chart's values, these hold nothing but text.
_HOLDERS_OF_TEXT = re.compile(
    r"args|extraArgs|command|env|variables|sysctls|sysfs|nodeSelector|\w*([lL]abels|[aA]nnotations)"
)
_LOSS = "as a number, which may have lost digits: 1.30 becomes 1.3"
_FIX = "Put it in quotes"


def typed(value: Any) -> Any:
    """Types the unquoted scalars as Go's YAML does: `12:30` is text, and `0o644` a number. `1e3` and `y` stay text."""
    return documents.map_leaves(_typed, value)


def _typed(_: Path, value: Any) -> Any:
    if not isinstance(value, Plain):
        return value
    if value in _TRUE or value in _FALSE:
        return value in _TRUE
    digits = value if value.startswith("_") else value.replace("_", "")
    if whole := _WHOLE.fullmatch(digits):
        return int(whole[1] + re.sub(r"^0(?=[0-7])", "0o", whole[2]), 0)
    return float(re.sub(r"\.(?=[inIN])", "", digits)) if _FRACTION.fullmatch(digits) else str(value)


def refusal(given: Any, path: Path, also: Invalid | None = None) -> Invalid | None:
    """Returns the error for a text input that arrived as a number, if it did. `also` is any other error of the
    value."""
    is_number = isinstance(given, int | float) and not isinstance(given, bool)
    # Pulumi sends 2 and 2.0 alike, and only a version would be written the second way.
    if not (_may_have_lost_digits(given) or (is_number and _VERSION_KEY.search(str(path[-1])))):
        return None
    return Invalid(f"it is text, but arrived {_LOSS}", f"{_FIX}. {also.fix}" if also else _FIX)


def require_text(mapping: Any, *, types_plain_text: bool = False) -> None:
    """Raises Invalid if a patch or a chart's values have a number where the keys show that text is meant."""
    for path, value in documents.leaves(mapping):
        if types_plain_text and isinstance(value, Plain):
            is_misread = isinstance(number := typed(value), float) and f"{number:g}" != value
        else:
            is_misread = _may_have_lost_digits(value)
        if is_misread and _takes_text(path):
            raise Invalid(f"{format_path(path)} is text, but is read {_LOSS}", _FIX)


def _may_have_lost_digits(value: Any) -> bool:
    return isinstance(value, float) and not (value.is_integer() and abs(value) < 2**53)


def _takes_text(path: Path) -> bool:
    if len(path) > 1 and _HOLDERS_OF_TEXT.fullmatch(str(path[-2])):
        # A scheduler plugin's `args` is a mapping, and holds numbers.
        return path[-2] != "args" or isinstance(path[-1], int)
    return path[-3::2] == ("env", "value") or bool(path and _VERSION_KEY.search(str(path[-1])))
