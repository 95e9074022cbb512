"""The namespaces that a lab lives in."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

ADVICE = (
    "The lab needs root or unprivileged user namespaces. "
    "On Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
)


def isolated(argv: Sequence[str]) -> list[str]:
    """Runs `argv` with a network of its own, as process 1: when it ends, the kernel ends all it started."""
    user = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    return ["unshare", *user, "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "--", *argv]


def with_files(replacements: Mapping[Path, Path], argv: Sequence[str]) -> list[str]:
    """Runs `argv` as the same process. It and its children alone see each file replaced by another."""
    script = 'while [ "$1" != -- ]; do mount --no-mtab --bind "$2" "$1" || exit; shift 2; done; shift; exec "$@"'
    pairs = [str(path) for pair in replacements.items() for path in pair]
    return ["unshare", "--mount", "--propagation=private", "--", "sh", "-c", script, "sh", *pairs, "--", *argv]


def entering(supervisor: int, network: str, argv: Sequence[str]) -> list[str]:
    """Runs `argv` in one of a lab's network namespaces, as the same process."""
    users = Path(f"/proc/{supervisor}/ns/user")
    user = [] if users.samefile("/proc/self/ns/user") else [f"--user={users}", "--preserve-credentials"]
    return ["nsenter", *user, f"--net={network}", "--", *argv]
