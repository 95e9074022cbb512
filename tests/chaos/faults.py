"""Each kind of fault: how it begins and ends, and what shows that it struck."""

import contextlib
import errno
import os
import shutil
import signal

import psutil

from chaos.draw import REFUSALS
from chaos.wanted import CLUSTER, CONTROL_PLANE, is_control_plane
from lab.world.client import Refused
from support.workloads import immovable_pod

_ALL, _CONTROL_PLANES = f"{CLUSTER}-*", f"{CLUSTER}-{CONTROL_PLANE}-*"


class NotNow(Exception):
    """There is nothing for it to strike at this moment."""


# Each is a context that lasts as long as the fault, and gives a function that tells whether it has struck.


@contextlib.contextmanager
def _node_fault(storm, strike, kind, cure):
    node = _victim(storm, strike)
    try:
        storm.lab.fault(node, kind)
    except Refused:
        raise NotNow from None
    storm.ailing.add(node)
    try:
        yield _if_in_time(storm, node)
    finally:
        storm.ailing.discard(node)
        with contextlib.suppress(Refused):  # Its server was deleted meanwhile.
            storm.lab.fault(node, cure)


def _if_in_time(storm, node):
    """The lab may take a while to strike, in which the `up` may have ended."""
    in_time = storm.process.poll() is None
    return lambda: in_time and node


def _victim(storm, strike):
    """A control plane that fails between another one's last check and its reboot would cost quorum, whatever ran."""
    node, exposed = strike.target or storm.busy_node(), storm.exposed_control_plane()
    if node not in storm.living_nodes() or (is_control_plane(node) and any(map(is_control_plane, storm.ailing))):
        # With two control planes down, the `up` would only wait.
        node = next((each for each in storm.living_nodes() if not is_control_plane(each)), None)
    if node and exposed and is_control_plane(node):
        node = exposed
    if node not in storm.living_nodes():
        raise NotNow
    return node


@contextlib.contextmanager
def _node_dies_for_good(storm, strike):
    if _victim(storm, strike) != strike.target:
        raise NotNow
    storm.lab.fault(strike.target, "power-off")
    storm.arena.dead.add(strike.target)
    yield _if_in_time(storm, strike.target)


@contextlib.contextmanager
def _leader_lost(storm, strike):
    crashed = _journal_shows(storm, "etcd-crash")
    with contextlib.suppress(Refused):
        storm.lab.fault(storm.exposed_control_plane() or _ALL, "etcd-leader-crashes")
    if not crashed():
        raise NotNow
    yield _if_in_time(storm, crashed())


@contextlib.contextmanager
def _until_cleared(storm, target, kind, evidence):
    storm.lab.fault(target, kind)
    try:
        yield evidence
    finally:
        with contextlib.suppress(Refused):
            storm.lab.fault(target, "clear")


def _journal_shows(storm, event, **details):
    """Gives the request, server or node of the first such entry from now on."""
    storm.read_journal()
    start = len(storm.entries)

    def evidence():
        storm.read_journal()
        found = (each for each in storm.entries[start:] if (details | {"event": event}).items() <= each.items())
        return next((each.get("request") or each.get("server") or each["node"] for each in found), None)

    return evidence


def _refusal(storm, strike):
    return _until_cleared(storm, strike.target, strike.kind, _journal_shows(storm, strike.kind, node=strike.target))


def _kubelet_image_blocked(storm, strike):
    """It stops an upgrade's pull, or the first boot after a rebuild."""
    signs = (f"{strike.target} cannot pull", f"the kubelet service of {strike.target} does not run")
    return _until_cleared(storm, strike.target, strike.kind, lambda: any(map(storm.has_said, signs)) and strike.target)


@contextlib.contextmanager
def _drain_blocked(storm, strike):
    with immovable_pod(storm.arena.stack, strike.target):
        yield lambda: storm.has_said("The disruption budget lonely") and strike.target


@contextlib.contextmanager
def _disk_full(storm, strike):
    filler = storm.arena.disk / "filler"
    # With these links, a file that Pulumi deletes frees nothing, as when another program takes all room that comes up.
    with contextlib.suppress(shutil.Error):
        shutil.copytree(storm.arena.disk / "backend", filler, copy_function=os.link)
    with (filler / "zeros").open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 20))
        except OSError as error:
            assert error.errno == errno.ENOSPC
    try:
        yield lambda: storm.has_said("o space left") and "a write"
    finally:
        shutil.rmtree(filler)


@contextlib.contextmanager
def _step_killed(storm, strike):
    for process, arguments in storm.family().items():
        if "talostack.steps" in arguments:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
                break
    else:
        raise NotNow
    yield lambda: storm.has_said("signal: killed") and arguments[-1]


@contextlib.contextmanager
def _signalled(storm, how):
    """As a terminal or a CI runner does it: to the whole foreground group."""
    storm.family()
    os.killpg(storm.process.pid, how)
    yield lambda: storm.process.poll() not in (None, 0) and "pulumi"


KINDS = {
    "cli-killed": lambda storm, _: _signalled(storm, signal.SIGKILL),
    "ctrl-c": lambda storm, _: _signalled(storm, signal.SIGINT),
    "step-killed": _step_killed,
    "node-dies": lambda storm, strike: _node_fault(storm, strike, "power-off", "power-on"),
    "node-dies-for-good": _node_dies_for_good,
    "partition": lambda storm, strike: _node_fault(storm, strike, "partition", "clear"),
    "etcd-leader-lost": _leader_lost,
    "rolled-back": lambda storm, _: _until_cleared(
        storm, _ALL, "upgrade-rolls-back", _journal_shows(storm, "upgrade", rolled_back=True)
    ),
    "etcd-leave-fails": lambda storm, strike: _until_cleared(
        storm, strike.target, "etcd-leave-fails", lambda: storm.has_said("failed to remove member") and strike.target
    ),
    "kubelet-image-blocked": _kubelet_image_blocked,
    "images-slow": lambda storm, strike: _until_cleared(storm, _ALL, strike.kind, _journal_shows(storm, "slow-pull")),
    "reboots-slowly": lambda storm, strike: _until_cleared(
        storm, strike.target, strike.kind, _journal_shows(storm, "slow-reboot")
    ),
    "etcd-full": lambda storm, strike: _until_cleared(
        storm, _CONTROL_PLANES, strike.kind, lambda: storm.has_said("NOSPACE") and "a write"
    ),
    "server-in-error": lambda storm, _: _until_cleared(
        storm, "nova", "hypervisors-fail", _journal_shows(storm, "hypervisors-fail")
    ),
    "drain-blocked": _drain_blocked,
    "disk-full": _disk_full,
    **dict.fromkeys(REFUSALS, _refusal),
}
