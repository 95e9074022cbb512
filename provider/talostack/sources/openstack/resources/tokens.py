"""A roll can outlast the token that it began with."""

import asyncio
import contextvars
from collections.abc import Callable

from talostack.clients.http import HttpError
from talostack.sources.openstack.resources.lookups import Lookups
from talostack.spec.problems import Invalid

_PATIENCE = 120


def renewal(lookups: Lookups) -> Callable[[], str]:
    """Gives the provider's latest token to any other thread."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()

    async def latest() -> str:
        # The provider signs in again only when the cloud refuses a call of its own.
        await lookups.ask("compute.getAvailabilityZones")
        return str((await lookups.log_in())["tokenId"])

    def renew() -> str:
        try:
            return context.copy().run(asyncio.run_coroutine_threadsafe, latest(), loop).result(_PATIENCE)
        except (Invalid, TimeoutError):
            raise HttpError("the cloud's token has expired, and the OpenStack provider gave no new one", 401) from None

    return renew
