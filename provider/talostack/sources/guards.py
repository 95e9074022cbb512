"""What a machine source awaits around disturbing a machine. Each raises if that is not safe."""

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
    """Gives a machine in maintenance mode its first config. It takes the node's name, triggers, and a reason to
    do so again."""
    tied: Container[str] = ()
    """The Nodes that have a providerID."""

    async def before_new_server(self, name: str) -> None:
        """When the old one is gone. The cloud controller would look for it as long as its Node lasts."""
        if name in self.tied:
            session, _ = self.reach(name)
            await asyncio.to_thread(leave.delete_node, session, name)

    async def before_restart(self, name: str) -> None:
        """Before any change that restarts it, such as a resize."""
        session, target = self.reach(name)
        await asyncio.to_thread(maintenance.cordon_and_drain, session, target)
        await asyncio.to_thread(maintenance.forfeit_leadership, session, target)
