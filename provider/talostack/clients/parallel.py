"""Runs I/O-bound calls in threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def in_parallel(work: Callable[[T], U], items: Sequence[T], width: int = 8) -> list[U]:
    with ThreadPoolExecutor(width) as pool:
        return list(pool.map(work, items))
