"""The verb and the task of the step that waits for a release's pods."""

from dataclasses import dataclass

WAIT = "wait-for-pods"


@dataclass(frozen=True, repr=False)
class WaitTask:
    kubeconfig: str
    namespace: str
    release: str
    seconds: int
    """0 if the user does not want to wait."""
