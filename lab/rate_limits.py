"""Counts requests as a cloud's gateway does."""

import collections
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class RateLimit:
    requests: int
    seconds: int
    tells_when: bool
    """Whether a refusal has Retry-After."""


class Limiter:
    """A sliding window, in which only the requests that got through count."""

    def __init__(self, limit: RateLimit, clock: Callable[[], float] = time.monotonic) -> None:
        self.limit, self._clock = limit, clock
        self._admitted: collections.deque[float] = collections.deque(maxlen=limit.requests)
        self._lock = threading.Lock()

    def admit(self) -> float:
        """Returns 0 if the request may pass, and otherwise the seconds until one may."""
        with self._lock:
            now = self._clock()
            is_full = len(self._admitted) == self.limit.requests
            if is_full and (wait := self._admitted[0] + self.limit.seconds - now) > 0:
                return wait
            self._admitted.append(now)
            return 0
