"""Whether the place that a chart comes from answers."""

import contextlib
from urllib.parse import urlsplit

from talostack.clients import http

_PATIENCE = 10


def why_silent(source: str) -> str | None:
    """`source` is a Helm repository's URL, an oci:// reference or a path."""
    parts = urlsplit(source)
    if not parts.scheme:
        return None
    is_registry = parts.scheme == "oci"
    url = f"https://{parts.netloc}/v2/" if is_registry else f"{source.rstrip('/')}/index.yaml"
    try:
        with contextlib.closing(http.request("GET", url, read_timeout=_PATIENCE)) as response:
            # A registry that works asks even a stranger to sign in.
            works = response.status == 200 or (is_registry and response.status == 401)
            return None if works else f"GET {url}: {response.status}"
    except http.HttpError as error:
        return str(error)
