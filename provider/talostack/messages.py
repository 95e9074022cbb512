"""What a message may show. Errors, the command's output, the steps' and the provider's log all pass through here."""

import re
from collections.abc import Sequence

REDACTED = "REDACTED"

# A terminal obeys control characters, reorders text at the marks of direction, and cannot be sent half a surrogate.
_OBEYED = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LOGIN = re.compile(
    r"(?<=://)(?!git@)[^/?#\s]+(?=@)"
    # A password that was not percent-encoded may hold any sign. A port is none, nor is the tag before a digest.
    r"""|(?:(?<=://)|(?<![^\s'"(=,]))[\w.%+-]+:(?!//|\d+[/?#])\S{1,512}(?=@(?!sha\d+:))"""
)
# The query of a bucket holds only its endpoint, region and profile, without which nobody could find a backup.
_QUERY = re.compile(
    r"""(
        (?<!s3)://[^\s?\#]{0,2048} (?: \? | \#(?=\S{0,2048}=) )
        | (?<!s3)://[^\n'"?]{0,2048} \?(?=[\w.-]+=)  # With a space that was not percent-encoded.
        | (?<![^\s'"(])/[^\s?]{0,2048} \?(?=[\w.-]+=)  # A path alone, as urllib3 quotes it.
    ) \S*[^\s'"`).,:;]""",
    re.VERBOSE,
)


def safe(words: str) -> str:
    return escaped(without_credentials(words))


def without_credentials(text: str) -> str:
    """Hides the login and the query of each URL."""
    text = _LOGIN.sub(REDACTED, text) if "@" in text else text
    return _QUERY.sub(rf"\1{REDACTED}", text) if "?" in text or "#" in text else text


def escaped(text: str) -> str:
    """Line ends and tabs stay."""
    text = _OBEYED.sub(lambda sign: ascii(sign[0])[1:-1], text.replace("\r\n", "\n"))
    # Pulumi reads a colour from here on, and crashes on one that it does not know. JSON can read this escape.
    return text.replace("<{%", r"<{\u0025")


def one_line(text: str) -> str:
    """For an item of a list, in which a line end could pass for the next item."""
    return escaped(text).replace("\n", r"\n")


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
