import os
import sys
from wsgiref.types import WSGIApplication

from lab.cloud import topology
from lab.cloud.services import messaging
from lab.cloud.services.common import load_api, use_threads


def _configure() -> None:
    os.environ["OS_CINDER_DISABLE_EVENTLET_PATCHING"] = "1"
    use_threads()
    sys.argv += ["--config-file", "cinder.conf"]


def migrate() -> None:
    _configure()
    from cinder.cmd import manage

    sys.argv += ["db", "sync"]
    manage.main()


def application() -> WSGIApplication:
    _configure()
    api = load_api("cinder")
    from cinder import service

    messaging.patch()
    for zone in topology.ZONES:
        backend = service.Service.create(host=f"lab@{zone}", service_name=zone, binary="cinder-volume")
        backend.start()
        backend.report_state()  # A profile may have moved it to another zone than the seed's.
    # Last, because it blocks for up to 60 s until the back ends report.
    service.Service.create(binary="cinder-scheduler").start()
    return api
