"""Some clouds keep a deleted server for a while. It holds its ports, its volumes and its user data until then."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.nodes import waiting

if TYPE_CHECKING:
    from talostack.sources.openstack.client.cloud import OpenStack
    from talostack.sources.openstack.rules.servers import NovaServer

_PATIENCE = 600


def purge(api: OpenStack, servers: Iterable[NovaServer], say: waiting.Say) -> None:
    """Returns once they have let go of everything."""

    def gone(server: NovaServer) -> None:
        if api.has_server(server.id):
            raise waiting.NotYet("Nova still has it")

    for server in (servers := list(servers)):
        try:
            api.force_delete_server(server.id)
        except HttpError as error:
            if error.status != 404:
                raise TalostackError(
                    f"The cloud keeps the deleted server {server.name} ({server.id}) with its ports and volumes, and "
                    f"it cannot be removed for good: {error}. Wait until the cloud reclaims it, or ask its operator."
                ) from None
    for server in servers:
        waiting.until(say, f"the end of the deleted server {server.name}", _PATIENCE, functools.partial(gone, server))
