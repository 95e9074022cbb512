"""Exports a stack's state for a step in a destroy, which the engine does not show it. Secrets stay encrypted."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from typing import Any

from talostack.spec.documents import dig

_TIMEOUT = 120


def find(stack: str | None, fits: Callable[[dict[str, Any]], bool]) -> dict[str, Any] | None:
    """Returns the deployment of that stack, or else of the project's first that `fits`. None if there is none."""
    for name in _candidates(stack):
        deployment: dict[str, Any] = dig(_run("export", f"--stack={name}"), "deployment") or {}
        if any(map(fits, deployment.get("resources") or ())):
            return deployment
    return None


def _candidates(stack: str | None) -> Iterator[str]:
    yield from [stack] if stack else []
    listed = sorted(_run("ls", "--json") or (), key=lambda e: (not e.get("updateInProgress"), not e.get("current")))
    yield from (each["name"] for each in listed)


def _run(*arguments: str) -> Any:
    """Runs `pulumi stack`, which takes no lock. A step inherits the run's folder and variables, and so its backend."""
    if not (binary := shutil.which("pulumi")):
        return None
    argv, variables = [binary, "--non-interactive", "stack", *arguments], {"PULUMI_SKIP_UPDATE_CHECK": "true"}
    try:
        return json.loads(
            subprocess.check_output(
                argv, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=os.environ | variables, timeout=_TIMEOUT
            )
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
