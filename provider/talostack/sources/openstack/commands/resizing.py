"""Ending the resizes that an interrupted run left."""

import functools
from collections.abc import Collection
from typing import Any

from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.nodes import waiting
from talostack.project.folder import Project
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.rules.servers import UNCONFIRMED
from talostack.spec.nodes import declared_nodes

STATUSES = {"RESIZE", UNCONFIRMED}
# Seconds. A resize copies the disk to another host.
_TIMEOUT = 1800


def finish_own(project: Project, api: Cloud, servers: Collection[str]) -> None:
    """A confirmation cannot be taken back, so it is only for a flavor that is declared, or that a run asked for."""
    deployed = project.deployed()
    project.require_unlocked(deployed)
    saved, nodes = deployed.snapshot, declared_nodes(project.files.declaration.spec) if project.files else ()
    wanted: set[tuple[Any, Any]] = {(node.name, node.pool.flavor) for node in nodes}
    wanted |= {(each.inputs.get("name"), each.inputs.get("flavorName")) for each in (*saved.resources, *saved.changing)}

    def attempt(server: str) -> None:
        if not (now := api.find_server(server)) or now.status not in STATUSES:
            return
        if now.status == UNCONFIRMED:
            flavor, asked = now.flavor.name, [each for name, each in wanted if name == now.name and each]
            if flavor not in asked and flavor not in (api.flavor(each).get("name") for each in asked):
                return
            try:
                api.act(server, "confirmResize")
            except HttpError as error:
                raise waiting.NotYet(str(error), within=60) from None
        raise waiting.NotYet("Nova is at it")

    for server in filter(None, map(api.find_server, servers)):
        what = f"the resize of {server.name} to end"
        try:
            waiting.until(project.log, what, _TIMEOUT, functools.partial(attempt, server.id))
        except TalostackError as error:
            project.log(f"warning: {error}")
