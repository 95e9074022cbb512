"""What a user may change. Each function edits the desired cluster in place, and returns what it did."""

from dataclasses import dataclass

from chaos.desired import FLAVORS, RELEASES, is_control_plane

_REBOOT = ("cordon", "down", "up")
_JOIN = ("boot", "up")


@dataclass(frozen=True)
class Edit:
    kind: str
    subject: str = ""
    events: tuple[str, ...] = ()
    """Those of the journal that it must bring, in order."""
    drains: tuple[str, ...] = ()
    builds: bool = False
    """Whether a hypervisor has to start a server for it."""

    def __str__(self):
        return f"{self.kind} {self.subject}".strip()


def create(desired):
    return Edit("create", events=("boot", "bootstrap", "etcd-join"), builds=True)


def upgrade(desired, pool, rng):
    pool.talos = next(each for pair in RELEASES if pool.talos in pair for each in pair if each != pool.talos)
    return Edit("upgrade", pool.name, _REBOOT, tuple(pool.nodes))


def change_with_reboot(desired, pool, rng):
    pool.boot_setting += 1
    return Edit("change-with-reboot", pool.name, _REBOOT, tuple(pool.nodes))


def change_live(desired, pool, rng):
    pool.live_setting += 1
    return Edit("change-live", pool.name, ("apply",))


def move_kubernetes(desired, pool, rng):
    desired.kubernetes_patch += 1
    return Edit("move-kubernetes", events=("apply",))


def resize(desired, pool, rng):
    if pool.flavor == FLAVORS[-1]:  # A disk cannot shrink.
        return change_with_reboot(desired, pool, rng)
    pool.flavor = FLAVORS[-1]
    return Edit("resize", pool.name, _REBOOT, tuple(pool.nodes), builds=True)


def rebuild(desired, pool, rng):
    node = rng.choice(pool.nodes)
    desired.generations[node] = desired.generations.get(node, 0) + 1
    return Edit("rebuild", node, (*_leaving(node), *_JOIN), (node,), builds=True)


def retire(desired, pool, rng):
    number = rng.choice(pool.numbers)
    pool.numbers = [*(each for each in pool.numbers if each != number), max(pool.numbers) + 1]
    node = pool.node(number)
    return Edit("retire", node, (*_JOIN, *_leaving(node)), (node,), builds=True)


def scale(desired, pool, rng):
    pool = desired.workers
    if len(pool.numbers) == 2:
        pool.numbers.append(max(pool.numbers) + 1)
        return Edit("grow", pool.nodes[-1], _JOIN, builds=True)
    node = pool.node(pool.numbers.pop())
    return Edit("shrink", node, _leaving(node), (node,))


def possible(desired):
    anywhere = [upgrade, change_with_reboot, change_live, move_kubernetes, rebuild, retire, scale]
    return anywhere if desired.metal else [*anywhere, resize]


def _leaving(node):
    return ("cordon", "etcd-leave") if is_control_plane(node) else ("cordon",)
