"""Turns what the user wrote into a ClusterSpec, and collects the problems of single values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from talostack.spec import dual_stack, introspection
from talostack.spec.cluster import ClusterSpec
from talostack.spec.documents import dig
from talostack.spec.limits import MAX_NODES, MAX_POOL_SIZE, MAX_POOLS
from talostack.spec.problems import Path, Problem, format_path, is_within, overlaps
from talostack.spec.validator import InputValidator, is_blank

NAME: Path = ("name",)
_PLACEHOLDER_NAME = "cluster"


@dataclass(frozen=True)
class Declaration:
    spec: ClusterSpec
    problems: tuple[Problem, ...]
    """The problems of single values. While any is an error, use `spec` only to find more problems."""
    unknown: frozenset[Path]
    """The paths of the values that this preview does not know yet."""
    secret: frozenset[Path]
    """The paths of the values that the user marked secret."""
    placeholders: frozenset[Path]
    """The paths at which `spec` has a placeholder, because the value is invalid or unknown."""
    root: Path = ()
    """For a WorkerPool, the path of its own inputs in `spec`."""
    given: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The inputs as the user gave them, for backups."""
    resource_name: str = ""

    def as_written(self, problem: Problem) -> Problem:
        """Returns the problem with the paths that a WorkerPool's user wrote."""
        if not self.root:
            return problem
        inside = problem.path == self.root[:1] or is_within(problem.path, [self.root])
        cause = problem.cause.replace(f"{format_path(self.root)}.", "")
        return replace(problem, path=problem.path[len(self.root) :] if inside else problem.path, cause=cause)

    def trusts(self, *paths: Path) -> bool:
        """Returns whether `spec` has the user's own value at each of the paths."""
        return not any(is_within(path, self.placeholders) for path in paths)

    def reliable(self, problems: Iterable[Problem]) -> list[Problem]:
        """Returns the problems that do not depend on a placeholder."""
        return [problem for problem in problems if self.trusts(problem.path, *problem.related)]

    def is_secret(self, path: Path) -> bool:
        return overlaps(path, self.secret)


def parse(
    given: dict[str, Any], default_name: str, unknown: Iterable[Path] = (), secret: Iterable[Path] = ()
) -> Declaration:
    """Validates each input. `given` has None at the unknown paths."""
    validator = InputValidator(_with_indexes(unknown), _with_indexes(secret))
    named = not is_blank(given.get("name")) or NAME in validator.unknown
    if problem := _too_many(given):
        validator.problems.append(problem)
        validator.placeholders.add(problem.path)
        given = given | {"workers": None}
    kept = validator.cluster(given if named else given | {"name": default_name})
    problems = [
        replace(problem, cause=f"it defaults to the resource's name, and {problem.cause}")
        if problem.path == NAME and not named
        else problem
        for problem in (*validator.problems, *_empty_bundle(given))
    ]
    spec = dual_stack.with_default_ranges(ClusterSpec.model_validate({"name": _PLACEHOLDER_NAME} | kept))
    marks = validator.unknown, validator.secret, frozenset(validator.placeholders)
    return Declaration(spec, tuple(problems), *marks, given=given, resource_name=default_name)


def _with_indexes(paths: Iterable[Path]) -> frozenset[Path]:
    return frozenset(introspection.with_indexes(ClusterSpec, path) for path in paths)


def _empty_bundle(given: dict[str, Any]) -> Iterator[Problem]:
    """Warns of a blank bundle. Blank text means the default, which here gives the cluster another identity."""
    path = ("talos", "secretsBundle")
    if isinstance(text := dig(given, *path), str) and is_blank(text):
        cause = "it is empty, as after a failed export, so the cluster uses secrets that Talostack generates"
        yield Problem(path, cause, "Give the bundle, or leave this out", warning=True)


def _too_many(given: dict[str, Any]) -> Problem | None:
    """Counts the pools and nodes before they are validated, since validating too many would take minutes."""

    def size(pool: Any, default: int) -> int:
        if isinstance(machines := dig(pool, "machines"), dict) and machines:
            return len(machines)
        try:
            return min(max(int(float(dig(pool, "count"))), 0), MAX_POOL_SIZE)
        except (TypeError, ValueError, OverflowError):
            return default

    pools = list(workers.values()) if isinstance(workers := given.get("workers"), dict) else []
    if len(pools) > MAX_POOLS:
        return Problem(("workers",), f"it has {len(pools):,} pools", f"Give at most {MAX_POOLS:,}")
    if (nodes := size(given.get("controlPlane"), 3) + sum(size(pool, 1) for pool in pools)) > MAX_NODES:
        return Problem(("workers",), f"the cluster would have {nodes:,} nodes", f"Declare at most {MAX_NODES:,}")
    return None
