"""Digests that are short enough for names. Stored names contain them, so they never change."""

import hashlib


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
