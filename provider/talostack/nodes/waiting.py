"""Waits that say what they wait for, have a deadline, and end with the likely cause."""

import contextlib
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from talostack.clients.http import HttpError
from talostack.clients.kubernetes import KubernetesError
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.plan import diagnosis

T = TypeVar("T")
Log = Callable[[str], None]

PASSING = (TalosError, KubernetesError, HttpError)
_FINAL_CODES = ("InvalidArgument", "Unimplemented", "PermissionDenied")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


class NotYet(Exception):
    def __init__(self, state: str, cause: str = "", *, within: float | None = None) -> None:
        """`within` is a shorter deadline for a state that is unlikely to pass. Only the time in such states counts."""
        super().__init__(state)
        self.state, self.cause, self.within = state, cause, within


def contact_of(error: BaseException | None) -> diagnosis.Contact:
    """Returns how the call failed that raised the error, or that caused it."""
    if isinstance(error, TalosError | HttpError):
        return error.contact
    return contact_of(error.__cause__) if error else diagnosis.Contact.ANSWERED


def limited(log: Log, size: int) -> Log:
    """Returns a log that drops messages after `size` bytes."""
    left = size

    def within(message: str) -> None:
        nonlocal left
        if left > 0:
            left -= len(message.encode()) + 1
            log(message if left > 0 else "still working, but further messages are left out")

    return within


def until(log: Log, what: str, seconds: float, attempt: Callable[[], T]) -> T:
    """Tries until the attempt returns. A failed call counts as not yet, unless no retry could cure it."""
    start, logged = time.monotonic(), ""
    waited, spent = 0.0, defaultdict[float | None, float](float)
    while True:
        try:
            return attempt()
        except NotYet as reason:
            pending = reason
        except PASSING as error:
            if isinstance(error, TalosError) and error.code in _FINAL_CODES:
                raise TalostackError(f"Talos refused, while waiting for {what}: {error}") from None
            cause = diagnosis.kubernetes_cause(error.contact) if isinstance(error, HttpError) else ""
            pending = NotYet(str(error), cause)
        before, waited = waited, time.monotonic() - start
        spent[pending.within] += waited - before
        if waited >= seconds or (pending.within and spent[pending.within] >= pending.within):
            message = f"Gave up after {waited:.0f} s waiting for {what}: {pending.state.rstrip('.')}."
            raise TalostackError(f"{message}\n{pending.cause}".strip())
        if pending.state != logged:
            log(f"waiting for {what}: {pending.state[:200]}")
            logged = pending.state
        # The pause grows with the wait, and varies, so that two steps that collide do not do so again.
        time.sleep(min(_FIRST_PAUSE + waited / 40, _LONGEST_PAUSE) * random.uniform(0.7, 1.3))


def steadily(attempt: Callable[[], object], seconds: float) -> Callable[[], None]:
    """Returns an attempt that passes once `attempt` has passed at every try for `seconds`."""
    since: float | None = None

    def steady() -> None:
        nonlocal since
        began, since = since, None
        attempt()
        since = time.monotonic() if began is None else began
        if time.monotonic() - since < seconds:
            raise NotYet("it has only just started")

    return steady


@contextlib.contextmanager
def going_down(name: str, order: str) -> Iterator[None]:
    """Ignores a lost reply to the call that takes a node down, because a retry would do it twice."""
    try:
        yield
    except TalosError as error:
        if error.was_not_sent:
            raise TalostackError(f"{name} could not be told to {order}: {error}") from None
        if error.contact is diagnosis.Contact.ANSWERED:
            raise TalostackError(f"{name} refused to {order}: {error}") from None


@contextlib.contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Runs `work` in a thread during the block. A call to a node mostly waits, so two take little longer than one."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        yield
        running.result()
