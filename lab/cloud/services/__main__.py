"""Runs one OpenStack project. Its API and workers share the process, so that RPC can stay in memory.

Usage, from the folder with the configuration: python -m lab.cloud.services NAME migrate|serve
"""

import gc
import importlib
import os
import sys
import threading
import traceback
from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path
from types import ModuleType
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from cheroot import wsgi
from cheroot.ssl.builtin import BuiltinSSLAdapter

from lab import addresses
from lab.cloud import topology
from lab.cloud.services.connection import Connection
from lab.outages import Outages
from lab.profiles import catalog

# Most clusters use neither, so the first request loads them, and waits a few seconds.
ON_DEMAND = ("cinder", "octavia")

# Seconds. Longer than any test: Nova fails a server if a connection to Neutron is closed just as it uses it again.
_IDLE = 7200


def project(name: str) -> ModuleType:
    from lab.cloud.services import sqlite

    sqlite.patch()
    return importlib.import_module(f"lab.cloud.services.{name}")


def load(name: str) -> WSGIApplication:
    # Nearly all that a start makes lives on, so the collector need not look at it, now or later.
    gc.disable()
    application: WSGIApplication = project(name).application()
    gc.freeze()
    gc.enable()
    return application


def listen(application: WSGIApplication, name: str) -> None:
    limit = catalog.noted(Path.cwd()).rate_limits.get(name)
    port, gateway = topology.SERVICES[name].port, Outages(Path.cwd(), name).before(application, limit)
    internal, public = (
        wsgi.Server((address, port), answer, numthreads=32, request_queue_size=128, timeout=_IDLE)
        for address, answer in ((topology.LOOPBACK, application), (addresses.CLOUD, gateway))
    )
    public.ssl_adapter = BuiltinSSLAdapter(topology.SERVER_CERTIFICATE, topology.SERVER_CERTIFICATE)
    public.ConnectionClass = Connection
    # In this order, because the internal port tells the supervisor that the service is up.
    for server in (public, internal):
        server.prepare()
        threading.Thread(target=server.serve, daemon=True).start()


def serve(name: str) -> None:
    if name not in ON_DEMAND:
        listen(load(name), name)
        return
    asked, loaded = threading.Event(), Future[WSGIApplication]()

    def once_loaded(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        asked.set()
        return loaded.result()(environ, start_response)

    listen(once_loaded, name)
    asked.wait()
    loaded.set_result(load(name))  # On the main thread, as the projects set signal handlers.


def main() -> None:
    name, action = sys.argv[1:]
    del sys.argv[1:]  # The services parse the command line too.
    gc.set_threshold(100_000)  # These large heaps make frequent collections costly.
    if action == "migrate":
        project(name).migrate()
        return
    try:
        serve(name)
    except Exception:
        traceback.print_exc()
        os._exit(1)  # The server's threads would keep the process, and its callers, waiting.
    threading.Event().wait()


if __name__ == "__main__":
    main()
