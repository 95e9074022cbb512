"""A history that readers can follow."""

import asyncio
from collections.abc import AsyncIterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Feed(Generic[T]):
    def __init__(self) -> None:
        self.items: list[T] = []
        self._grown = asyncio.Event()

    def add(self, item: T) -> None:
        self.items.append(item)
        self._grown.set()
        self._grown.clear()

    async def follow(self, position: int) -> AsyncIterator[T]:
        while True:
            while position == len(self.items):
                await self._grown.wait()
            yield self.items[position]
            position += 1
