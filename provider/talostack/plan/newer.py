"""Whether newer releases are out, and the way to them."""

from collections.abc import Iterable, Mapping

from talostack.plan import wording
from talostack.plan.version_path import find_path
from talostack.spec import versions
from talostack.spec.problems import Invalid


def newest_talos(running: Iterable[str], released: Iterable[str]) -> str:
    """Among those that run, and the final releases that Talostack accepts."""
    candidates = [versions.parse(each) for each in running]
    for text in released:
        try:
            version = versions.parse(text)
        except ValueError:
            continue
        if not version.prerelease and versions.series(text) <= versions.NEWEST_TALOS:
            candidates.append(version)
    return f"v{max(candidates)}"


def advice(running: Mapping[str, str], kubernetes: str, talos_goal: str, kubernetes_goal: str) -> str | None:
    """`running` gives each node's Talos."""
    kubernetes_goal = max(kubernetes, kubernetes_goal, key=versions.parse)
    oldest = min(running.values(), key=versions.parse)
    pairs = (("Talos", oldest, talos_goal), ("Kubernetes", kubernetes, kubernetes_goal))
    news = [f"{what} {goal} is out, and {now} runs." for what, now, goal in pairs if now != goal]
    if not news:
        return None
    try:
        hops = find_path(running, dict.fromkeys(running, talos_goal), kubernetes, kubernetes_goal)
    except Invalid as invalid:
        return " ".join([*news, f"But {invalid.cause}. {invalid.fix}."])
    return " ".join(
        [*news, f"Declare the new versions, and the path is: {', then '.join(wording.of_upgrade_steps(hops))}."]
    )
