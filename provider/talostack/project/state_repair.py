"""Repairs a file backend that a full disk or a power cut has damaged."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from talostack.clients import state_files
from talostack.clients.state_files import Backend, StateFile
from talostack.errors import TalostackError
from talostack.project.locks import Holder, Records


@contextlib.contextmanager
def keeping_a_copy(state: StateFile | None) -> Iterator[None]:
    """Keeps an intact copy of the state during the block.

    The provider does the same, but it does not run in a destroy, a refresh or some add-ons' updates.
    """
    if state is None:
        yield
        return
    ended = threading.Event()
    keeper = threading.Thread(target=state.keep_until, args=(ended,), daemon=True)
    keeper.start()
    try:
        yield
    finally:
        ended.set()
        keeper.join()


def repair(backend: Backend, stack: str, records: Records, log: Callable[[str], None]) -> None:
    """Removes incomplete lock files, and replaces a truncated state by its last intact copy."""
    # A run holds a lock only once the file is complete. A run that is still writing it fails before any change.
    for file in backend.locks(stack):
        if state_files.read(file) is None:
            file.unlink(missing_ok=True)
    if (state := backend.state(stack)) is None or not state.is_cut:
        return
    # A live run keeps trying to write its state, which is newer than any copy. So its lock stops the repair.
    held = {file: Holder.of(lock) for file in backend.locks(stack) if (lock := state_files.read(file))}
    if held:
        records.claim(list(held.values()))
    for file in held:
        file.unlink(missing_ok=True)
    try:
        is_repaired = state.repair()
    except OSError as error:
        raise TalostackError(
            f"{state.path} is cut short, and cannot be repaired ({error.strerror}). Make room, and run this again."
        ) from None
    if not is_repaired:
        raise TalostackError(
            f"{state.path} is cut short, and there is no whole copy of it. Put your own copy in its place, or "
            "remove it and run `talostack recover` with a backup."
        )
    log(f"The state of {stack} was cut short, so its last whole copy is put back.")
