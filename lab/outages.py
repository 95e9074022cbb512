"""Faults of the cloud itself. Each is a file, which the service that it names looks for."""

import math
import re
from collections.abc import Iterable
from http import HTTPStatus
from pathlib import Path
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from lab import addresses
from lab.journal import Journal
from lab.rate_limits import Limiter, RateLimit
from lab.server_marks import BY_HAND, ServerMarks

REFUSALS = {f"answers-{status}": HTTPStatus(status) for status in (404, 409, 429, 503)}
RATE_LIMITED = "rate-limited"
THROTTLES = {RATE_LIMITED: RateLimit(5, 1, tells_when=True), "rate-limited-silently": RateLimit(5, 1, tells_when=False)}
HYPERVISORS_FAIL = "hypervisors-fail"
"""Nova puts each server that it builds or resizes in ERROR."""
NO_CONSOLE_LOG = "no-console-log"
"""Nova answers 501, as with a hypervisor that keeps none."""
FAULTS = frozenset({*REFUSALS, *THROTTLES, HYPERVISORS_FAIL, NO_CONSOLE_LOG})

_ORDER = re.compile(r"POST .*/servers/([0-9a-f-]{36})/action|DELETE .*/servers/([0-9a-f-]{36})")


class Outages:
    def __init__(self, cloud_folder: Path, service: str) -> None:
        self._folder, self._service = cloud_folder, service

    def set(self, kind: str) -> None:
        """Sets a fault, which stays until `clear`."""
        if kind in FAULTS:
            self._file(kind).touch()
        else:
            for each in FAULTS:
                self._file(each).unlink(missing_ok=True)

    def strikes(self, kind: str, **details: object) -> bool:
        """Returns whether the fault is set, and if so records in the journal that it took effect."""
        if is_set := self._file(kind).exists():
            self._record(kind, **details)
        return is_set

    def before(self, application: WSGIApplication, limit: RateLimit | None = None) -> WSGIApplication:
        """Refuses requests as a gateway or a rate limiter would. Only a change can meet a conflict."""
        permanent = [Limiter(limit)] if limit else []
        throttles = {kind: Limiter(each) for kind, each in THROTTLES.items()}

        def gateway(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
            method = environ["REQUEST_METHOD"]
            request = f"{method} {environ['PATH_INFO']}"
            for kind, status in REFUSALS.items():
                applies = status != HTTPStatus.CONFLICT or method not in ("GET", "HEAD")
                if applies and self.strikes(kind, request=request):
                    return _refuse(environ, start_response, status, 1 if status == HTTPStatus.TOO_MANY_REQUESTS else 0)
            # A test looks on from the cloud's own address, and takes nothing from the product's share.
            by_hand = environ["REMOTE_ADDR"] == addresses.CLOUD
            if not by_hand:
                for limiter in [*(each for kind, each in throttles.items() if self._file(kind).exists()), *permanent]:
                    if wait := limiter.admit():
                        self._record(RATE_LIMITED, request=request)
                        pause = math.ceil(wait) if limiter.limit.tells_when else 0
                        return _refuse(environ, start_response, HTTPStatus.TOO_MANY_REQUESTS, pause)
            if order := _ORDER.fullmatch(request):
                ServerMarks(self._folder).set(order[1] or order[2], BY_HAND, present=by_hand)
            return application(environ, start_response)

        return gateway

    def _record(self, kind: str, **details: object) -> None:
        Journal(self._folder.parent / "journal.jsonl").record(self._service, kind, **details)

    def _file(self, kind: str) -> Path:
        return self._folder / f"{self._service}.{kind}"


def _refuse(environ: WSGIEnvironment, start_response: StartResponse, status: HTTPStatus, pause: int) -> list[bytes]:
    # The rest of a chunked body would be taken for the connection's next request.
    environ["wsgi.input"].read()
    headers = [("Content-Type", "text/plain"), *([("Retry-After", str(pause))] if pause else [])]
    start_response(f"{status} {status.phrase}", headers)
    return [status.description.encode()]
