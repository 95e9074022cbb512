"""Parses where backups are stored, and the keys to which they are encrypted."""

import posixpath
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

import pyrage

from talostack.spec.problems import Invalid

_OPTIONS = ("endpoint", "region", "profile")
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*):/", re.IGNORECASE)
_BUCKET = re.compile(r"s3://([\w][\w.-]*)(?:/([^?]*))?(?:\?(.*))?", re.IGNORECASE | re.ASCII)
_ENDPOINT = re.compile(r"https?://[^\s@/]+(/\S*)?")


@dataclass(frozen=True)
class BucketAddress:
    name: str
    prefix: str
    """Empty, or ending in a slash."""
    query: str

    @property
    def options(self) -> dict[str, str]:
        return dict(parse_qsl(self.query, keep_blank_values=True))

    def url(self, name: str = "") -> str:
        url = f"s3://{self.name}/{self.prefix}{name}"
        return f"{url}?{self.query}" if self.query else url


def bucket(place: str) -> BucketAddress | None:
    """Returns the bucket, or None for a folder. Errors do not quote the text, in which someone may have put a key."""
    if not place.isprintable() or not place:
        raise Invalid("it is neither a path nor a URL", "Give a folder, or s3://BUCKET/PREFIX")
    if not _SCHEME.match(place):
        return None
    if not (match := _BUCKET.fullmatch(place)):
        raise Invalid("it is a URL, but not s3://BUCKET/PREFIX", "Give that, with no key in it, or a folder's path")
    prefix = (match[2] or "").strip("/")
    address = BucketAddress(match[1], prefix and f"{prefix}/", match[3] or "")
    if address.options.keys() - _OPTIONS or not all(address.options.values()):
        fix = "Keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or in a profile"
        raise Invalid(f"after the ? it may only set {', '.join(_OPTIONS)}", fix)
    if "endpoint" in address.options and not _ENDPOINT.fullmatch(address.options["endpoint"]):
        raise Invalid("its endpoint is not a URL without a login", "Write it as endpoint=https://s3.example.org")
    return address


def split(location: str) -> tuple[str, str]:
    """Returns the folder or bucket of a file, and the file's name."""
    if address := bucket(location):
        prefix, _, name = address.prefix.rstrip("/").rpartition("/")
        return BucketAddress(address.name, prefix and f"{prefix}/", address.query).url(), name
    folder, name = posixpath.split(location)
    return folder or ".", name


def recipient(text: str) -> Any:
    """Parses a public key. Errors do not quote the text, as it may be a private key."""
    if re.search(r"SECRET-KEY|PRIVATE KEY", text, re.IGNORECASE):
        raise Invalid("it is a private key", "Give the public one, which `age-keygen -y FILE` prints")
    try:
        return (pyrage.ssh if text.startswith("ssh-") else pyrage.x25519).Recipient.from_str(text)
    except (pyrage.RecipientError, UnicodeError):
        raise Invalid("it is not a public key", "Give one that starts with age1, ssh-ed25519 or ssh-rsa") from None
