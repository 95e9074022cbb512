import sys
from wsgiref.types import WSGIApplication

from lab.cloud.services.common import load_api


def migrate() -> None:
    from placement.cmd import manage

    sys.argv += ["--config-file", "placement.conf", "db", "sync"]
    manage.main()


def application() -> WSGIApplication:
    return load_api("placement")
