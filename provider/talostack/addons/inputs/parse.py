"""From what the user wrote to an add-on's inputs."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from talostack.addons.inputs.common import UNKNOWN, AddonCluster, Settings
from talostack.spec import shapes
from talostack.spec.documents import dig
from talostack.spec.model import Late
from talostack.spec.problems import Path, Refused
from talostack.spec.validator import InputValidator

S = TypeVar("S", bound=Settings)
CLUSTER: Path = ("cluster",)


def parse_addon(
    model: type[S], given: Mapping[str, Any], unknown: Iterable[Path] = (), secret: Iterable[Path] = ()
) -> S:
    """Raises `Refused`. Of what this preview does not know, a text becomes UNKNOWN, and the rest is left out."""
    given, left = copy.deepcopy(dict(given)), set(unknown)
    if CLUSTER in left:
        given["cluster"] = {}
        left = left - {CLUSTER} | {(*CLUSTER, key) for key in shapes.fields_of(AddonCluster)}
    for path in [path for path in left if _is_late_text(model, path)]:
        dig(given, *map(str, path[:-1]))[path[-1]] = UNKNOWN
        left.remove(path)
    sieve = InputValidator(frozenset(left), frozenset(secret), root=model)
    kept = sieve.value(model, given, ())
    if sieve.problems:
        raise Refused(sieve.problems)
    settings = model.model_validate(kept)
    if problems := list(settings.problems()):
        raise Refused(problems)
    return settings


def _is_late_text(model: type[Settings], path: Path) -> bool:
    steps = list(shapes.along(model, path))
    is_text_field = len(steps) == len(path) and steps[-1][0] is str and all(field for _, field in steps)
    return is_text_field and shapes.marked(model, path, Late)
