"""Keeps secrets out of diffs, printed configs and messages."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

from talostack.machineconfig.config import MachineConfig
from talostack.messages import REDACTED, without_credentials
from talostack.spec import documents
from talostack.spec.layouts import lookup
from talostack.spec.layouts.forms import to_base64, to_pem
from talostack.spec.layouts.layout import Group
from talostack.spec.problems import Path

_SENSITIVE_TEXT = re.compile(
    r"PRIVATE KEY|kind\W+Secret\b|(password|token|secret|key)[\"']?\s*[:=]\s*\S", re.IGNORECASE
)
_WORD = re.compile(r"[^\W_]+")
_ENCODED_PEM = to_base64("-----BEGI")
_MIN_SECRET_LENGTH = 4
_MIN_DISTINCTIVE_LENGTH = 8


def is_distinctive(text: str) -> bool:
    """Returns whether the text is long enough not to occur in other texts by chance."""
    return len(text) >= _MIN_DISTINCTIVE_LENGTH


def shown(path: str, value: str) -> str:
    """Returns the value at a path of a machine config, or as much of it as may be shown."""
    is_file = "\n" in value.strip()
    is_sensitive = is_file or lookup.is_in(path, Group.SECRET) or _SENSITIVE_TEXT.search(value)
    if value and is_sensitive and not lookup.is_in(path, Group.NEVER_SECRET):
        return REDACTED
    # A value that is left alone keeps its type, and with that its quotes or lack of them.
    return value if (seen := without_credentials(value)) == value else seen


def matcher(secrets: Collection[str]) -> Callable[[str], bool]:
    """Returns a function that tells whether a config's value is, or contains, one of the secrets."""
    # Some inputs are joined into one value, such as no_proxy.
    joinable = list(filter(is_distinctive, secrets))
    return lambda value: value in secrets or any(secret in value for secret in joinable)


def redact_config(config: MachineConfig, secrets: Collection[str] = ()) -> MachineConfig:
    """Returns the config without its secrets. `secrets` are the user's own, which can be at any path."""
    is_secret = matcher(secrets)

    def redacted(path: Path, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")
        return REDACTED if is_secret(value) else shown(text, value)

    return MachineConfig([documents.map_leaves(redacted, each, (each.get("kind", ""),)) for each in config.documents])


def scrub(message: str, secrets: Iterable[str]) -> str:
    """Removes the secrets, and each of their lines, from another program's message."""
    # A bundle has its keys in base64, and a document has the same keys as PEM.
    texts = (text for each in secrets for text in (each, to_pem(each) if each.startswith(_ENCODED_PEM) else ""))
    pieces = {line.strip() for text in texts for line in text.splitlines()}
    # Add the forms in which Go and YAML quote them.
    pieces |= {json.dumps(piece, ensure_ascii=False)[1:-1] for piece in pieces}
    pieces |= {piece.replace("'", "''") for piece in pieces}
    for piece in sorted(pieces, key=len, reverse=True):
        if len(piece) >= _MIN_SECRET_LENGTH:
            message = message.replace(piece, REDACTED)
    # Go's YAML parser quotes the first characters of a long value, and keys look like long base64.
    message = re.sub(r"`[^`]*\.\.\.`|[A-Za-z0-9+/]{80,}=*", REDACTED, message)
    return without_credentials(message)


def conceal(message: str, secrets: Iterable[str]) -> str:
    """Removes all quoted text and each word of the secrets from a message. Use it where `scrub` could miss a part."""
    words = {word for secret in secrets for word in _WORD.findall(secret.lower())}
    message = re.sub(r'"(?:[^"\\]|\\.)*("|$)|`.*`', REDACTED, message)
    return _WORD.sub(lambda word: REDACTED if word[0].lower() in words else word[0], message)
