"""Checks the windows, the brake and the user's own checks before each node is disrupted."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from talostack.clients.parallel import in_parallel
from talostack.clients.secret_files import path_of, rereadable, secret_descriptor
from talostack.machineconfig import credentials
from talostack.machineconfig.labels import POOL
from talostack.machineconfig.redact import scrub
from talostack.nodes.session import Session
from talostack.nodes.tasks import ChecksTask, Pacing, Progress, Target
from talostack.nodes.waiting import NotYet
from talostack.plan import canaries, holds
from talostack.plan.waves import in_turn


class Held(Exception):
    """No further node may start. This is no failure."""


def now() -> datetime:
    return datetime.now(UTC)


def waves(session: Session, targets: Sequence[Target], soaks: Sequence[canaries.Soak] = ()) -> list[list[Target]]:
    """Splits the nodes into batches. A dead worker counts against maxUnavailable."""
    by_name = {target.name: target for target in targets}
    nodes = {node.name: node for node in session.retry("the Nodes", session.staying_nodes)}
    dead = (node.labels.get(POOL, "") for node in nodes.values() if node.ready is None and not node.control_plane)
    turns = [canaries.turn(target.name, target.control_plane, nodes) for target in targets]
    first = next((soak.node for soak in soaks if soak.goes_first), "")
    names = in_turn(turns, session.limits.workers.beside(dead), [soak.node for soak in soaks], first)
    return [[by_name[name] for name in wave] for wave in names]


def disrupt_in_turn(
    session: Session, pacing: Pacing, targets: Sequence[Target], work: Callable[[Target], None]
) -> None:
    for wave in waves(session, targets):
        before_disrupting(session, pacing, [target.name for target in wave])
        in_parallel(work, wave, len(wave))


def before_disrupting(session: Session, pacing: Pacing, names: Sequence[str]) -> None:
    _raise_if_held(session, pacing)
    for index, command in enumerate(pacing.checks):
        what = f"rollout.checks[{index}] to pass before {', '.join(names)}"
        session.until(what, lambda: run_check(session, command, names), session.deadlines.check)  # noqa: B023
    if pacing.checks:
        _raise_if_held(session, pacing)


def run_checks(session: Session, task: ChecksTask) -> Progress:
    """The step before a wave of disruptive work, if the user has checks."""
    try:
        before_disrupting(session, task.pacing, task.names)
    except Held as reason:
        return Progress(held=str(reason))
    return Progress()


def _raise_if_held(session: Session, pacing: Pacing) -> None:
    session.require_lease()
    windows = [holds.Window(*window) for window in pacing.windows]
    if reason := holds.why_held(False, windows, session.brake(), now()):
        raise Held(reason)


def run_check(session: Session, command: str, names: Sequence[str]) -> None:
    """Runs one of the user's checks once, and raises NotYet if it fails."""
    kubeconfig = credentials.kubeconfig(session.access.cluster, *session.kubernetes_login, session.kubernetes.url)
    with rereadable(kubeconfig) as (kube, for_kube), rereadable(session.talos.talosconfig) as (talos, for_talos):
        given = {"KUBECONFIG": kube, "TALOSCONFIG": talos, "TALOSTACK_NODE": " ".join(names)}
        # The command may be secret too, so the shell reads it as a script instead of from its arguments.
        with (
            secret_descriptor(command) as script,
            subprocess.Popen(
                ["/bin/sh", path_of(script)],
                env=os.environ | given,
                pass_fds=(*for_kube, *for_talos, script),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            ) as process,
        ):
            try:
                output = process.communicate(timeout=session.deadlines.check)[0].decode(errors="replace")
            except subprocess.TimeoutExpired:
                # macOS refuses to signal a group whose processes have all ended.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise NotYet("it did not end", "No further node was started.") from None
    if process.returncode:
        last = scrub(output.strip().rpartition("\n")[2], [command])[:300]
        raise NotYet(f"it exits with {process.returncode}{last and f': {last}'}", "No further node was started.")
