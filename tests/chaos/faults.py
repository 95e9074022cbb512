"""Each kind of fault: how it begins and ends, and what shows that it struck."""

import contextlib
import errno
import os
import shutil
import signal

import psutil

from chaos.desired import CLUSTER, CONTROL_PLANE, is_control_plane
from chaos.draw import REFUSALS
from lab.world.client import Refused
from support.workloads import immovable_pod

_ALL, _CONTROL_PLANES = f"{CLUSTER}-*", f"{CLUSTER}-{CONTROL_PLANE}-*"


class NotNow(Exception):
    """The fault has no target at this moment."""


# Each is a context that lasts as long as the fault, and gives a function that tells whether it has struck.


@contextlib.contextmanager
def _node_fault(injector, strike, kind, cure):
    node = _victim(injector, strike)
    try:
        injector.lab.fault(node, kind)
    except Refused:
        raise NotNow from None
    injector.faulty.add(node)
    try:
        yield _if_in_time(injector, node)
    finally:
        injector.faulty.discard(node)
        with contextlib.suppress(Refused):  # Its server was deleted meanwhile.
            injector.lab.fault(node, cure)


def _if_in_time(injector, node):
    """The lab may take a while to strike, in which the `up` may have ended."""
    in_time = injector.process.poll() is None
    return lambda: in_time and node


def _victim(injector, strike):
    """Picks a fault's node.

    It avoids failing a control plane between another one's last check and its reboot, because no tool could keep quorum
    then.
    """
    node, exposed = strike.target or injector.busy_node(), injector.exposed_control_plane()
    if node not in injector.living_nodes() or (is_control_plane(node) and any(map(is_control_plane, injector.faulty))):
        # With two control planes down, the `up` would only wait.
        node = next((each for each in injector.living_nodes() if not is_control_plane(each)), None)
    if node and exposed and is_control_plane(node):
        node = exposed
    if node not in injector.living_nodes():
        raise NotNow
    return node


@contextlib.contextmanager
def _node_dies_for_good(injector, strike):
    if _victim(injector, strike) != strike.target:
        raise NotNow
    injector.lab.fault(strike.target, "power-off")
    injector.harness.dead.add(strike.target)
    yield _if_in_time(injector, strike.target)


@contextlib.contextmanager
def _leader_lost(injector, strike):
    crashed = _journal_shows(injector, "etcd-crash")
    with contextlib.suppress(Refused):
        injector.lab.fault(injector.exposed_control_plane() or _ALL, "etcd-leader-crashes")
    if not crashed():
        raise NotNow
    yield _if_in_time(injector, crashed())


@contextlib.contextmanager
def _until_cleared(injector, target, kind, evidence):
    injector.lab.fault(target, kind)
    try:
        yield evidence
    finally:
        with contextlib.suppress(Refused):
            injector.lab.fault(target, "clear")


def _journal_shows(injector, event, **details):
    """Gives the request, server or node of the first such entry from now on."""
    injector.read_journal()
    start = len(injector.entries)

    def evidence():
        injector.read_journal()
        found = (each for each in injector.entries[start:] if (details | {"event": event}).items() <= each.items())
        return next((each.get("request") or each.get("server") or each["node"] for each in found), None)

    return evidence


def _refusal(injector, strike):
    return _until_cleared(
        injector, strike.target, strike.kind, _journal_shows(injector, strike.kind, node=strike.target)
    )


def _kubelet_image_blocked(injector, strike):
    """It stops an upgrade's pull, or the first boot after a rebuild."""
    signs = (f"{strike.target} cannot pull", f"the kubelet service of {strike.target} does not run")
    return _until_cleared(
        injector, strike.target, strike.kind, lambda: any(map(injector.has_printed, signs)) and strike.target
    )


@contextlib.contextmanager
def _drain_blocked(injector, strike):
    with immovable_pod(injector.harness.stack, strike.target):
        yield lambda: injector.has_printed("The disruption budget lonely") and strike.target


@contextlib.contextmanager
def _disk_full(injector, strike):
    filler = injector.harness.disk / "filler"
    # With these links, a file that Pulumi deletes frees nothing, as when another program takes all room that comes up.
    with contextlib.suppress(shutil.Error):
        shutil.copytree(injector.harness.disk / "backend", filler, copy_function=os.link)
    with (filler / "zeros").open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 20))
        except OSError as error:
            assert error.errno == errno.ENOSPC
    try:
        yield lambda: injector.has_printed("o space left") and "a write"
    finally:
        shutil.rmtree(filler)


@contextlib.contextmanager
def _step_killed(injector, strike):
    for process, arguments in injector.descendants().items():
        if "talostack.steps" in arguments:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
                break
    else:
        raise NotNow
    yield lambda: injector.has_printed("signal: killed") and arguments[-1]


@contextlib.contextmanager
def _signalled(injector, how):
    """Signals the whole foreground group, as a terminal or a CI runner does."""
    injector.descendants()
    os.killpg(injector.process.pid, how)
    yield lambda: injector.process.poll() not in (None, 0) and "pulumi"


KINDS = {
    "cli-killed": lambda injector, _: _signalled(injector, signal.SIGKILL),
    "ctrl-c": lambda injector, _: _signalled(injector, signal.SIGINT),
    "step-killed": _step_killed,
    "node-dies": lambda injector, strike: _node_fault(injector, strike, "power-off", "power-on"),
    "node-dies-for-good": _node_dies_for_good,
    "partition": lambda injector, strike: _node_fault(injector, strike, "partition", "clear"),
    "etcd-leader-lost": _leader_lost,
    "rolled-back": lambda injector, _: _until_cleared(
        injector, _ALL, "upgrade-rolls-back", _journal_shows(injector, "upgrade", rolled_back=True)
    ),
    "etcd-leave-fails": lambda injector, strike: _until_cleared(
        injector,
        strike.target,
        "etcd-leave-fails",
        lambda: injector.has_printed("failed to remove member") and strike.target,
    ),
    "kubelet-image-blocked": _kubelet_image_blocked,
    "images-slow": lambda injector, strike: _until_cleared(
        injector, _ALL, strike.kind, _journal_shows(injector, "slow-pull")
    ),
    "reboots-slowly": lambda injector, strike: _until_cleared(
        injector, strike.target, strike.kind, _journal_shows(injector, "slow-reboot")
    ),
    "etcd-full": lambda injector, strike: _until_cleared(
        injector, _CONTROL_PLANES, strike.kind, lambda: injector.has_printed("NOSPACE") and "a write"
    ),
    "server-in-error": lambda injector, _: _until_cleared(
        injector, "nova", "hypervisors-fail", _journal_shows(injector, "hypervisors-fail")
    ),
    "drain-blocked": _drain_blocked,
    "disk-full": _disk_full,
    **dict.fromkeys(REFUSALS, _refusal),
}
