"""Calls and listings of OpenStack services. A failure names the service, and is never taken for an empty answer."""

import contextlib
import json
import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn
from urllib.parse import parse_qs, urlencode, urlsplit

from talostack.clients import http
from talostack.sources.openstack.rules.offer import OCTAVIA, catalog_type

NAMES = {"compute": "Nova", "network": "Neutron", "image": "Glance", "volume": "Cinder", OCTAVIA: "Octavia"}
# The catalog entries of these services may or may not end in a version.
_UNVERSIONED = ("network", "image", OCTAVIA)
# These listings are cut at the cloud's page size too, but have no link to the next page.
_WITHOUT_LINKS = ("server_groups", "volume_types")
_LISTING_TRIES = 5
_CAUSES = {
    401: "the login has ended, or is not accepted",
    403: "the cloud's policy does not allow it",
    404: "its address in the catalog is wrong, or a gateway does not reach it",
    429: "the cloud limits the rate of requests, and a minute's wait did not help",
    **dict.fromkeys((502, 503, 504), "it is down, or a gateway does not reach it"),
}


def keystone_v3(url: str) -> str:
    return url.rstrip("/").removesuffix("/v3") + "/v3"


class _Object(dict[str, Any]):
    """A JSON object from an answer. A missing field raises an error that blames the service, wherever it is read."""

    source = ""

    def __missing__(self, key: str) -> NoReturn:
        raise http.HttpError(f"{self.source} lacks '{key}'")


@contextlib.contextmanager
def expecting_schema(service: str) -> Iterator[None]:
    """Blames the service for an answer that cannot be parsed."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        raise http.HttpError(f"{NAMES[service]}'s answer is not as its API describes") from None


@dataclass(repr=False)
class Api:
    token: str
    project: str
    """The project's id."""
    catalog: Mapping[str, str]
    """Each service's URL, by its type."""
    tls: ssl.SSLContext
    renew_token: Callable[[], str] | None = None

    def offers(self, service: str) -> bool:
        return catalog_type(service, self.catalog) is not None

    def call(self, service: str, method: str, path: str, body: Any = None) -> Any:
        """Returns the answer, or None if the service says that the resource is gone. A POST raises in that case."""
        try:
            return self._authenticated(service, method, path, body)
        except _Gone:
            if method == "POST":
                raise
            return None

    def _authenticated(self, service: str, method: str, path: str, body: Any = None) -> Any:
        """Sends the request, and repeats it once with a new token if the token has expired."""
        used = self.token
        try:
            return self._request(service, method, path, body)
        except http.HttpError as error:
            if error.status != 401 or not self.renew_token:
                raise
        if self.token == used:  # Otherwise another thread has renewed it.
            self.token = self.renew_token()
        return self._request(service, method, path, body)

    def _request(self, service: str, method: str, path: str, body: Any) -> Any:
        if (listed := catalog_type(service, self.catalog)) is None:
            raise http.HttpError(f"the catalog has no {service} service")
        url = re.sub(r"(/v2(\.0)?)?/*$" if service in _UNVERSIONED else "/*$", "", self.catalog[listed]) + path
        name, request = NAMES.get(service, service), f"{method} {url.partition('?')[0]}"
        # From microversion 2.47, a server's details include its flavor's size.
        headers = {"X-Auth-Token": self.token, "X-OpenStack-Nova-API-Version": "2.47", "Accept": "application/json"}
        with http.failing_as(f"{name} does not answer {request}"):
            response = http.pool_for(url, self.tls).request(
                method, url, json=body, headers=headers, retries=http.PATIENT, redirect=False
            )
        status, found = response.status, _parsed(response.data, f"{name}'s answer to {request}")
        if status >= 300:
            reason = _reason(found) or _CAUSES.get(status)
            # A gateway's 404 says nothing about the resource. Only Glance sends its own 404 as a web page too.
            kind = _Gone if status == 404 and (found or service == "image") else http.HttpError
            raise kind(f"{name} answers {status} to {request}" + (f" ({reason})" if reason else ""), status)
        if found is None and (method == "GET" or (status in (200, 201) and response.data)):
            raise http.HttpError(f"{name}'s answer to {request} is not its API's JSON. A gateway may have given it")
        return found

    def list_all(self, service: str, path: str, key: str, **query: Any) -> list[Any]:
        """Returns the items of every page, or raises. It never returns a partial listing."""
        items: list[Any] = []
        position: dict[str, str] = {}
        passed, tries = list[dict[str, str]](), 1
        while True:
            try:
                page = self._authenticated(service, "GET", f"{path}?{urlencode(query | position, doseq=True)}")
            except http.HttpError as error:
                # The marker, which is the last item of the previous page, has been deleted since.
                if error.status not in (400, 404) or not position or tries == _LISTING_TRIES:
                    raise
                items, position, passed, tries = [], {}, [], tries + 1
                continue
            if not (isinstance(found := page[key], list) and all(isinstance(each, dict) for each in found)):
                raise http.HttpError(f"{page.source} is no list of {key}")
            if key in _WITHOUT_LINKS:
                found = [each for each in found if each not in items]
                position = {"offset": str(len(items) + len(found))} if found else {}
            else:
                position = _next_position(page, key)
            items += found
            if not position:
                return items
            if position in passed:
                raise http.HttpError(f"{page.source} gives the same page again and again")
            passed.append(position)


class _Gone(http.HttpError):
    """A 404 from the service itself, and not from a gateway."""


def _parsed(body: bytes, source: str) -> _Object | None:
    def marked(fields: dict[str, Any]) -> _Object:
        (found := _Object(fields)).source = source
        return found

    try:
        found = json.loads(body, object_hook=marked)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, _Object) else None


def _next_position(page: Mapping[str, Any], key: str) -> dict[str, str]:
    """Returns the query for the next page, or nothing after the last.

    It prefers the marker in the link, because a policy may have emptied the page. It does not follow the link, whose
    host may be internal to the cloud.
    """
    links = (link["href"] for link in page.get(f"{key}_links") or () if link["rel"] == "next")
    if not (link := page.get("next") or next(links, None)):  # Glance uses the key `next`.
        return {}
    markers = parse_qs(urlsplit(link).query).get("marker") or [each["id"] for each in page[key][-1:]]
    return {"marker": markers[0]} if markers else {}


def _reason(answer: Mapping[str, Any] | None) -> str:
    """Returns the error's message. Most services nest it under a key that names the kind of error."""
    for part in (answer, *answer.values()) if answer else ():
        if isinstance(part, dict) and isinstance(text := part.get("message") or part.get("faultstring"), str):
            return " ".join(text.replace("<br />", " ").split())[:300]
    return ""
