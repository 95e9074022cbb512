from pathlib import Path
from wsgiref.types import WSGIApplication

from lab.cloud.services.common import create_tables, load_api, use_threads
from lab.profiles import catalog


def migrate() -> None:
    use_threads()
    from neutron.db.migration.models import head

    create_tables("neutron", head.get_metadata())


def application() -> WSGIApplication:
    use_threads()
    from neutron_lib.api.definitions import port_security

    # Neutron has no option for it.
    attribute = port_security.RESOURCE_ATTRIBUTE_MAP["networks"][port_security.PORTSECURITY]
    attribute["default"] = catalog.noted(Path.cwd()).secures_new_networks
    api = load_api("neutron")
    from neutron import policy

    # Left to the first request, this load races with the second, which then gets a 403.
    policy.init()
    return api
