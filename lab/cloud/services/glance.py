import sys
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from lab.cloud.services.common import load_api


def migrate() -> None:
    from glance.cmd import manage

    sys.argv += ["--config-file", "glance-api.conf", "db", "sync"]
    manage.main()


def application() -> WSGIApplication:
    api = load_api("glance")

    def keep_open(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # Glance closes the body after an upload, and cheroot would close the connection with it.
        environ["wsgi.input"].close = lambda: None
        return api(environ, start_response)

    return keep_open
