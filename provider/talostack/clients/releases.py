"""Finds the newest Kubernetes release."""

import os

from semver import Version

from talostack.clients import http
from talostack.spec import versions
from talostack.spec.versions import Minor, format_series

VARIABLE = "TALOSTACK_KUBERNETES_RELEASES"
MARKERS = "https://dl.k8s.io/release"


def newest_kubernetes(at_most: Minor) -> str:
    newest = _marker("stable")
    return str(newest if versions.series(str(newest)) <= at_most else _marker(f"stable-{format_series(at_most)}"))


def _marker(name: str) -> Version:
    url = f"{(os.environ.get(VARIABLE) or MARKERS).rstrip('/')}/{name}.txt"
    with http.opened(url, 10) as response, http.failing_as(f"GET {url}"):
        text = response.read(100).decode(errors="replace").strip()
    try:
        return versions.parse(text)
    except ValueError:
        raise http.HttpError(f"{name}.txt holds no version; check {VARIABLE}") from None
