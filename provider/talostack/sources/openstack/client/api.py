"""One call or listing of an OpenStack service. A failure names the service, and never reads as an empty answer."""

import json
import re
import ssl
from collections.abc import Callable, Mapping
from typing import Any, NoReturn
from urllib.parse import parse_qs, urlencode, urlsplit

from talostack.clients import http

OCTAVIA = "load-balancer"
NAMES = {"compute": "Nova", "network": "Neutron", "image": "Glance", "volume": "Cinder", OCTAVIA: "Octavia"}
_ALIASES = {"volume": ("block-storage", "volumev3")}
# Their catalog entries may or may not end in a version.
_UNVERSIONED = ("network", "image", OCTAVIA)
# These are cut at the cloud's page size too, but have no link to the next page.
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
    """Part of an answer. Wherever a field is missed later, the error is the service's, and no bug of ours."""

    source = ""

    def __missing__(self, key: str) -> NoReturn:
        raise http.HttpError(f"{self.source} lacks '{key}'")


class Api:
    def __init__(self, token: str, project_id: str, catalog: Mapping[str, str], tls: ssl.SSLContext) -> None:
        self._token, self._project, self._catalog, self._tls = token, project_id, catalog, tls
        self.renew_token: Callable[[], str] | None = None

    @property
    def token(self) -> str:
        return self._token

    def offers(self, service: str) -> bool:
        return any(name in self._catalog for name in _ALIASES.get(service, (service,)))

    def _call(self, service: str, method: str, path: str, body: Any = None) -> Any:
        """None if the service says that the thing is gone. Only for a POST is that an error."""
        try:
            return self._signed(service, method, path, body)
        except _Gone:
            if method == "POST":
                raise
            return None

    def _signed(self, service: str, method: str, path: str, body: Any = None) -> Any:
        used = self._token
        try:
            return self._request(service, method, path, body)
        except http.HttpError as error:
            if error.status != 401 or not self.renew_token:
                raise
        if self._token == used:  # Or another thread has renewed it.
            self._token = self.renew_token()
        return self._request(service, method, path, body)

    def _request(self, service: str, method: str, path: str, body: Any) -> Any:
        base = next((self._catalog[name] for name in _ALIASES.get(service, (service,)) if name in self._catalog), None)
        if base is None:
            raise http.HttpError(f"the catalog has no {service} service")
        url = re.sub(r"(/v2(\.0)?)?/*$" if service in _UNVERSIONED else "/*$", "", base) + path
        name, request = NAMES.get(service, service), f"{method} {url.partition('?')[0]}"
        # From 2.47 a server tells its flavor's size.
        headers = {"X-Auth-Token": self._token, "X-OpenStack-Nova-API-Version": "2.47", "Accept": "application/json"}
        with http.failing_as(f"{name} does not answer {request}"):
            response = http.pool_for(url, self._tls).request(
                method, url, json=body, headers=headers, retries=http.PATIENT, redirect=False
            )
        status, found = response.status, _parsed(response.data, f"{name}'s answer to {request}")
        if status >= 300:
            reason = _reason(found) or _CAUSES.get(status)
            # A gateway's 404 says nothing of the thing. Only Glance writes its own as a web page too.
            kind = _Gone if status == 404 and (found or service == "image") else http.HttpError
            raise kind(f"{name} answers {status} to {request}" + (f" ({reason})" if reason else ""), status)
        if found is None and (method == "GET" or (status in (200, 201) and response.data)):
            raise http.HttpError(f"{name}'s answer to {request} is not its API's JSON. A gateway may have given it")
        return found

    def _list(self, service: str, path: str, key: str, **query: Any) -> list[Any]:
        """All of it, or an error."""
        items: list[Any] = []
        position: dict[str, str] = {}
        passed, tries = list[dict[str, str]](), 1
        while True:
            try:
                page = self._signed(service, "GET", f"{path}?{urlencode(query | position, doseq=True)}")
            except http.HttpError as error:
                # The item that the last page ended with has been deleted since.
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
    """The service's own 404."""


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
    """By the link's marker, as a policy may have emptied the page. Its host may be one that only the cloud knows."""
    links = (link["href"] for link in page.get(f"{key}_links") or () if link["rel"] == "next")
    if not (link := page.get("next") or next(links, None)):  # The first is Glance's way.
        return {}
    markers = parse_qs(urlsplit(link).query).get("marker") or [each["id"] for each in page[key][-1:]]
    return {"marker": markers[0]} if markers else {}


def _reason(answer: Mapping[str, Any] | None) -> str:
    """Most put it under a key that names the kind of error."""
    for part in (answer, *answer.values()) if answer else ():
        if isinstance(part, dict) and isinstance(words := part.get("message") or part.get("faultstring"), str):
            return " ".join(words.replace("<br />", " ").split())[:300]
    return ""
