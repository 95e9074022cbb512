"""The add-ons' own sections of status and check."""

from collections.abc import Callable
from typing import Any, TypeVar

from talostack.addons import api
from talostack.errors import TalostackError
from talostack.project.deployed import Deployed
from talostack.project.folder import Project

T = TypeVar("T")


def ask_each(place: Project, deployed: Deployed, ask: Callable[[api.Addon, api.Context], T]) -> dict[str, T | str]:
    """For each add-on in use, its answer, or the reason why it has none."""
    answers: dict[str, T | str] = {}
    results: dict[str, dict[str, Any]] = {}
    for name in place.files.addons_in_use if place.files else ():
        assert place.files
        try:
            place.files.refuse(place.files.addon_problems(name))
            if not (saved := place.engine.snapshot(place.addon_stack(name))):
                raise TalostackError("it is not made yet")
            results[name] = saved.outputs
            context = api.Context(place.files.name, deployed.outputs, place.files.section(name), dict(results))
            answers[name] = _tidied(ask(place.files.installed.addons[name], context), place.engine.tidy)
        except Exception as error:  # It is other people's code.
            kind = "" if isinstance(error, TalostackError) else f"{type(error).__name__}: "
            answers[name] = place.engine.tidy(f"{kind}{error}")
    return answers


def _tidied(value: Any, tidy: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {str(key): _tidied(item, tidy) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_tidied(item, tidy) for item in value]
    return value if value is None or isinstance(value, bool | int | float) else tidy(str(value))
