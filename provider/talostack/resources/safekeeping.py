"""Makes sure that a secret is stored safely from a full disk or a power cut, before any machine gets it.

The engine answers for a resource only once its backend has taken the state. That is enough for every backend but files.
"""

import asyncio
import functools
import os
import threading
from pathlib import Path

import pulumi

from talostack.clients import state_files
from talostack.clients.state_files import Backend, StateFile
from talostack.errors import TalostackError
from talostack.resources.saved_state import SavedState
from talostack.spec.documents import dig

_SKIPPING = "PULUMI_SKIP_CHECKPOINTS"
_CONSEQUENCE = "so the work stops before any machine depends on the secrets"


async def require_stored(component: pulumi.Resource, step: pulumi.Resource) -> None:
    """Raises unless the state has the result of `step`, which has ended."""
    if pulumi.runtime.is_dry_run():
        return
    urn = await step.urn.future() or ""
    is_skipping = os.environ.get(_SKIPPING, "").lower() in ("1", "true")
    if is_skipping and urn.split("::", 3)[-1] not in (await SavedState.read(component)).children:
        raise TalostackError(f"With {_SKIPPING}, the state is saved only at the end, {_CONSEQUENCE}. Unset it.")
    if (state := _state_file(pulumi.get_project(), pulumi.get_stack())) is None:
        return
    try:
        kept = await asyncio.to_thread(state.keep)
    except OSError as error:
        raise TalostackError(
            f"{state.copy} cannot be written ({error.strerror}), {_CONSEQUENCE}. Make room, and run `pulumi up` again."
        ) from None
    if urn not in (each["urn"] for each in dig(kept, "checkpoint", "latest", "resources") or ()):
        raise _not_found(state.path)


@functools.cache
def _state_file(project: str, stack: str) -> StateFile | None:
    """Returns the file backend's state, if that is in use, and keeps its copy up to date from here on."""
    # Pulumi was started in the program's folder or near it, and does not tell its plugins where.
    starts = (Path.cwd(), Path(os.environ.get("PWD") or Path.cwd()))
    near = [folder for start in starts for folder in (start, *start.parents)]
    if (folder := state_files.backend_folder(os.environ, state_files.project_in(near))) is None:
        return None
    if (state := next(filter(None, (Backend(each / folder, project).state(stack) for each in near)), None)) is None:
        raise _not_found(folder)
    threading.Thread(target=state.keep_until, args=(threading.Event(),), daemon=True).start()
    return state


def _not_found(place: Path) -> TalostackError:
    return TalostackError(
        f"This stack's state is not in {place}, {_CONSEQUENCE}. "
        "Set PULUMI_BACKEND_URL to the backend's address, with an absolute path if it is a folder."
    )
