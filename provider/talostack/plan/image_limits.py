"""The kubelet's age limits for container images, while `prune-images` has them lowered."""

from datetime import datetime

# The kubelet requires the minimum to be below the maximum.
LOWERED = {"imageMinimumGCAge": "1m0s", "imageMaximumGCAge": "2m0s"}
# An annotation on the namespace kube-system: the time until which an update needs images that no container uses yet.
NEEDED_UNTIL = "talostack.io/images-needed-until"

# The kubelet collects every five minutes, and counts an image's age from its own start. So its second pass is the first
# that removes any.
SECONDS_TO_COLLECT = 330


def are_needed(until: str | None, now: datetime) -> bool:
    """Whether an update still needs its images. The deadline limits how long a killed update blocks pruning."""
    try:
        return until is not None and now < datetime.fromisoformat(until)
    except (TypeError, ValueError):
        return False
