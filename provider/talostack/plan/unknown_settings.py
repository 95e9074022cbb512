"""A fixed setting that a preview does not know. The update would find it changed only when that is past undoing."""

from collections.abc import Iterable, Iterator, Mapping

from talostack.spec.problems import Path, Problem, format_path


def refusals(saved: Mapping[str, str], now: Mapping[str, str], unknown: Iterable[Path]) -> Iterator[Problem]:
    """Refuses a preview that does not know a fixed setting, as the update would notice a change too late.

    `now` lacks the settings that depend on an unknown input.
    """
    lacking = sorted(saved.keys() - now.keys(), key=len, reverse=True)
    for path in sorted(unknown, key=format_path):
        if field := next((each for each in lacking if f"{format_path(path)}.".startswith(f"{each}.")), None):
            cause = (
                f"it comes from a resource that this run makes or changes, but the cluster was created with "
                f"{saved[field]}, and another would break it"
            )
            fix = (
                "Nothing was changed. Undo the edit to that resource, or leave it out with --exclude. "
                "If the value stays the same, give it as plain text"
            )
            yield Problem(path, cause, fix)
