"""HTTP from the test process into a lab, over sockets that are made inside it."""

import socket
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from lab import socket_broker
from lab.paths import State


def session(state: State) -> requests.Session:
    def connect(connection: urllib3.connection.HTTPConnection) -> socket.socket:
        inside = socket_broker.new_socket(state)
        try:
            inside.connect((connection.host, connection.port))
        except OSError:
            inside.close()
            raise
        return inside

    def pool_inside_lab(pool: Any) -> type:
        connection = type("LabConnection", (pool.ConnectionCls,), {"_new_conn": connect})
        return type("LabPool", (pool,), {"ConnectionCls": connection})

    adapter = HTTPAdapter()
    pools = adapter.poolmanager.pool_classes_by_scheme
    adapter.poolmanager.pool_classes_by_scheme = {name: pool_inside_lab(pool) for name, pool in pools.items()}
    http = requests.Session()
    http.trust_env = False
    http.verify = str(state.ca_certificate)
    for scheme in pools:
        http.mount(f"{scheme}://", adapter)
    return http
