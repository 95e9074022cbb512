from pathlib import Path
from wsgiref.types import WSGIApplication

from lab.cloud import topology
from lab.cloud.services.common import load_api


def migrate() -> None:
    from keystone import conf, server
    from keystone.cmd import bootstrap
    from keystone.common import fernet_utils
    from keystone.common.sql import upgrades

    server.configure(config_files=["keystone.conf"])
    upgrades.offline_sync_database_to_version()
    for group in ("fernet_tokens", "credential"):
        keys = fernet_utils.FernetUtils(conf.CONF[group].key_repository, 3, group)
        Path(keys.key_repository).mkdir(0o700, parents=True)
        keys.initialize_key_repository()
    setup = bootstrap.Bootstrapper()
    setup.admin_username = setup.project_name = setup.admin_role_name = "admin"
    setup.admin_password = topology.PASSWORD
    setup.region_id, setup.service_name = topology.REGION, "keystone"
    setup.public_url, setup.internal_url = topology.KEYSTONE.public_url, topology.KEYSTONE.internal_url
    setup.bootstrap()


def application() -> WSGIApplication:
    return load_api("keystone")
