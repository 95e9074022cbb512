"""Slow work on machines. One machine's jobs run in order, machines run in parallel, and failures are only logged."""

import asyncio
from collections.abc import Awaitable, Callable

from lab.world.error_log import ErrorLog


class Jobs:
    def __init__(self, error_log: ErrorLog) -> None:
        self._error_log = error_log
        self._last: dict[str, asyncio.Task[None]] = {}

    def add(self, machine: str, job: Callable[[], Awaitable[None]]) -> None:
        earlier = self._last.get(machine)

        async def run() -> None:
            if earlier:
                await earlier
            with self._error_log.contained(f"working on machine {machine}"):
                await job()

        self._last[machine] = asyncio.create_task(run())

    async def finished(self) -> None:
        """Waits for the jobs added so far."""
        if self._last:
            await asyncio.wait(self._last.values())
