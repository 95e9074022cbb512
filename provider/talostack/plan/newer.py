"""Whether newer releases are out, and the way to them."""

from collections.abc import Iterable, Mapping

from talostack.plan import wording
from talostack.plan.version_path import find_path
from talostack.spec import versions
from talostack.spec.problems import Invalid


def newest_talos(running: Iterable[str], released: Iterable[str]) -> str:
    """Returns the newest of the running versions and the final releases that Talostack accepts."""
    candidates = [versions.parse(each) for each in running]
    for text in released:
        try:
            version = versions.parse(text)
        except ValueError:
            continue
        if not version.prerelease and versions.series(text) <= versions.NEWEST_TALOS:
            candidates.append(version)
    return f"v{max(candidates)}"


def advice(running: Mapping[str, str], kubernetes: str, latest_talos: str, latest_kubernetes: str) -> str | None:
    """Describes the newer releases and the upgrade path, if there are any. `running` has each node's Talos."""
    latest_kubernetes = max(kubernetes, latest_kubernetes, key=versions.parse)
    oldest = min(running.values(), key=versions.parse)
    pairs = (("Talos", oldest, latest_talos), ("Kubernetes", kubernetes, latest_kubernetes))
    news = [f"{what} {latest} is out, and {now} runs." for what, now, latest in pairs if now != latest]
    if not news:
        return None
    try:
        steps = find_path(running, dict.fromkeys(running, latest_talos), kubernetes, latest_kubernetes)
    except Invalid as invalid:
        return " ".join([*news, f"But {invalid.cause}. {invalid.fix}."])
    return " ".join(
        [*news, f"Declare the new versions, and the path is: {', then '.join(wording.of_upgrade_steps(steps))}."]
    )
