"""The checks and node operations that a machine source awaits before it disrupts a machine. Each raises if unsafe."""

import asyncio
from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass
from typing import Any

from pulumi_command import local

from talostack.nodes import leave, maintenance
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target


@dataclass(repr=False)
class Guards:
    reach: Callable[[str], tuple[Session, Target]]
    claim: Callable[[str, list[Any], str | None], Awaitable[local.Command]]
    """Declares the step that gives a machine its first config. It takes the node's name, triggers and a reason to
    rerun.
    """
    tied: Container[str] = ()
    """The Nodes that have a providerID."""

    async def before_new_server(self, name: str) -> None:
        """Deletes a Node that is tied to the old server, for which the cloud controller would keep looking."""
        if name in self.tied:
            session, _ = self.reach(name)
            await asyncio.to_thread(leave.delete_node, session, name)

    async def before_restart(self, name: str) -> None:
        """Drains the node before a change that restarts it."""
        session, target = self.reach(name)
        await asyncio.to_thread(maintenance.cordon_and_drain, session, target)
        await asyncio.to_thread(maintenance.forfeit_leadership, session, target)
