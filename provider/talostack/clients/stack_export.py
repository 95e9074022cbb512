"""A stack's state, for a step in a destroy, to which the engine shows none. Its secrets stay encrypted."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from typing import Any

from talostack.spec.documents import dig

_PATIENCE = 120


def find(stack: str | None, fits: Callable[[dict[str, Any]], bool]) -> dict[str, Any] | None:
    """The deployment of that stack, or else of the project's first that fits. None if Pulumi does not tell."""
    for name in _candidates(stack):
        deployment: dict[str, Any] = dig(_ask("export", f"--stack={name}"), "deployment") or {}
        if any(map(fits, deployment.get("resources") or ())):
            return deployment
    return None


def _candidates(stack: str | None) -> Iterator[str]:
    yield from [stack] if stack else []
    listed = sorted(_ask("ls", "--json") or (), key=lambda e: (not e.get("updateInProgress"), not e.get("current")))
    yield from (each["name"] for each in listed)


def _ask(*arguments: str) -> Any:
    """A step has the folder and the variables of the run that started it, and so its backend. This takes no lock."""
    if not (binary := shutil.which("pulumi")):
        return None
    argv, variables = [binary, "--non-interactive", "stack", *arguments], {"PULUMI_SKIP_UPDATE_CHECK": "true"}
    try:
        return json.loads(
            subprocess.check_output(
                argv, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=os.environ | variables, timeout=_PATIENCE
            )
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
