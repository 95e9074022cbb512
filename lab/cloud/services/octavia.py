import importlib
import logging
import sys
import threading
import time
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from lab.cloud.services.common import create_tables, load_api, use_threads

# Octavia doesn't mark its transactions as readers or writers, so it does one thing at a time.
_turn = threading.Lock()


def _configure() -> None:
    use_threads()
    sys.argv += ["--config-file", "octavia.conf"]


def migrate() -> None:
    _configure()
    from octavia.db import base_models

    importlib.import_module("octavia.db.models")
    create_tables("octavia", base_models.BASE.metadata)


def _finish_changes(asked: threading.Event) -> None:
    from lab.cloud.fakes import balancer

    while asked.wait():
        time.sleep(0.25)  # Lets clients see the pending states.
        asked.clear()
        try:
            with _turn:
                balancer.finish_pending()
        except Exception:
            logging.exception("Could not finish a load balancer change")


def application() -> WSGIApplication:
    _configure()
    from octavia.db import api as database
    from oslo_db.sqlalchemy import enginefacade

    # Only the migrations fill the lookup tables, so foreign keys have to stay off.
    database._FACADE = True
    enginefacade.configure(sqlite_fk=False, expire_on_commit=True)
    api = load_api("octavia")
    asked = threading.Event()
    threading.Thread(target=_finish_changes, args=[asked], daemon=True).start()

    def serialized(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        with _turn:
            asked.set()
            return api(environ, start_response)

    return serialized
