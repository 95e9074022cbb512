"""Faults of the cloud itself. Each is a file, which the service that it names looks for."""

from collections.abc import Iterable
from http import HTTPStatus
from pathlib import Path
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from lab.journal import Journal

REFUSALS = {f"answers-{status}": HTTPStatus(status) for status in (409, 429, 503)}
HYPERVISORS_FAIL = "hypervisors-fail"
"""Nova puts each server that it builds or resizes in ERROR."""
NO_CONSOLE_LOG = "no-console-log"
"""Nova answers 501, as with a hypervisor that keeps none."""
FAULTS = frozenset({*REFUSALS, HYPERVISORS_FAIL, NO_CONSOLE_LOG})


class Outages:
    def __init__(self, cloud_folder: Path, service: str) -> None:
        self._folder, self._service = cloud_folder, service

    def set(self, kind: str) -> None:
        """A fault stays until `clear`."""
        if kind in FAULTS:
            self._file(kind).touch()
        else:
            for each in FAULTS:
                self._file(each).unlink(missing_ok=True)

    def strikes(self, kind: str, **details: object) -> bool:
        """Whether the fault is set. If so, the journal tells that it struck."""
        if is_set := self._file(kind).exists():
            Journal(self._folder.parent / "journal.jsonl").record(self._service, kind, **details)
        return is_set

    def before(self, application: WSGIApplication) -> WSGIApplication:
        """Refuses requests as a gateway or a rate limiter would. Only a change can meet a conflict."""

        def gateway(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
            method = environ["REQUEST_METHOD"]
            for kind, status in REFUSALS.items():
                applies = status != HTTPStatus.CONFLICT or method not in ("GET", "HEAD")
                if applies and self.strikes(kind, request=f"{method} {environ['PATH_INFO']}"):
                    pause = [("Retry-After", "1")] if status == HTTPStatus.TOO_MANY_REQUESTS else []
                    start_response(f"{status} {status.phrase}", [("Content-Type", "text/plain"), *pause])
                    return [status.description.encode()]
            return application(environ, start_response)

        return gateway

    def _file(self, kind: str) -> Path:
        return self._folder / f"{self._service}.{kind}"
