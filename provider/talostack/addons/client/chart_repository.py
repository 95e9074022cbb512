"""Checks that a chart's repository is reachable."""

import contextlib
from urllib.parse import urlsplit

from talostack.clients import http

_TIMEOUT = 10


def why_unreachable(source: str) -> str | None:
    """Returns why the source is unreachable, or None. It is a repository's URL, an oci:// reference or a path."""
    parts = urlsplit(source)
    if not parts.scheme:
        return None
    is_registry = parts.scheme == "oci"
    url = f"https://{parts.netloc}/v2/" if is_registry else f"{source.rstrip('/')}/index.yaml"
    try:
        with contextlib.closing(http.request("GET", url, read_timeout=_TIMEOUT)) as response:
            # A working registry answers an anonymous client with 401.
            works = response.status == 200 or (is_registry and response.status == 401)
            return None if works else f"GET {url}: {response.status}"
    except http.HttpError as error:
        return str(error)
