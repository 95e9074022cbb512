"""How long a node keeps trying, in seconds.

Each is a fifth of Talos's, as the tests' `timeouts.node` is of its default, so they run out in the same order.
"""

from lab.talos.system import System

GIVES_UP_EARLY = "gives-up-early"
"""A fault for a test that has to outlast the first two."""

BOOT = 14 * 60


def pull(system: System) -> float:
    return 10 if GIVES_UP_EARLY in system.faults else 4 * 60


def etcd_join(system: System) -> float:
    return 15 if GIVES_UP_EARLY in system.faults else 6 * 60
