"""Starts and stops a lab, and gets commands into it."""

import contextlib
import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from lab import environment, isolation, lock
from lab.errors import LabError
from lab.hardware import Drive
from lab.network import links, magic_dns
from lab.paths import PYTHON, REPOSITORY, State
from lab.profiles.catalog import DUAL_STACK, PLAIN, PROFILES
from lab.world import client

START_SECONDS = 300


def start(state: State, *, tethered: bool = False, cloud: bool = True, profile: str = PLAIN) -> subprocess.Popen[bytes]:
    """Starts a lab. A tethered one ends with the calling process, however that ends. The cloud is the slow part."""
    if profile not in PROFILES:
        raise LabError(f"There is no profile {profile}. There are {', '.join(PROFILES)}.")
    if profile == DUAL_STACK and not links.kernel_has_ipv6():
        raise LabError(f"The profile {profile} needs a kernel with IPv6.")
    if lock.holder(state):
        raise LabError(f"A lab is already running in {state.root}. Stop it first.")
    _claim_folder(state)
    state.ready.unlink(missing_ok=True)
    options = [*(["--tethered"] if tethered else []), *([] if cloud else ["--no-cloud"])]
    with state.log.open("w") as log:
        supervisor = subprocess.Popen(
            isolation.isolated([str(PYTHON), "-m", "lab.supervisor", str(state.root), profile, *options]),
            cwd=state.root,
            env={**environment.without_outside_settings(os.environ), "PYTHONPATH": str(REPOSITORY)},
            stdin=subprocess.PIPE if tethered else subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        _wait_until_ready(state, supervisor)
    except BaseException:
        supervisor.kill()
        supervisor.wait()
        raise
    return supervisor


def _claim_folder(state: State) -> None:
    if state.run.exists() and not state.lock.exists():
        raise LabError(f"{state.run} is not a lab's, and a start would empty it. Choose another folder.")
    state.root.mkdir(parents=True, exist_ok=True)


def _wait_until_ready(state: State, supervisor: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not state.ready.exists():
        if supervisor.poll() is not None:
            log = state.log.read_text().strip()
            advice = f"\n{isolation.ADVICE}" if log.startswith("unshare:") else ""
            raise LabError(f"The lab could not start: {log}{advice}")
        if time.monotonic() > deadline:
            raise LabError(f"The lab was not ready after {START_SECONDS} s. Its logs are in {state.run}.")
        time.sleep(0.1)


def stop(state: State) -> None:
    """Returns once every process of the lab is gone. Its logs and journal stay until the next start."""
    supervisor = lock.holder(state)
    if supervisor is None:
        return
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(supervisor)
        process.kill()
        process.wait()


def require_running(state: State) -> int:
    """Returns the supervisor's process id, or fails if the lab is not running."""
    supervisor = lock.holder(state)
    if supervisor is None:
        reason = state.log.read_text().strip() if state.log.exists() else ""
        ending = f"\nThe last one ended with: {reason}" if reason else ""
        raise LabError(f"No lab is running in {state.root}. Run `lab/run start`.{ending}")
    if not state.ready.exists():
        raise LabError(f"The lab in {state.root} is still starting.")
    return supervisor


def command_line(state: State, caller: str, argv: Sequence[str]) -> list[str]:
    """The command line that runs `argv` at the caller's place in the lab's network."""
    supervisor = require_running(state)
    # The world's paths hold process ids that only the lab's own /proc knows.
    network = f"/proc/{supervisor}/root{client.caller_namespace(state.run, caller)}"
    if caller == "tailnet":
        argv = isolation.with_files(magic_dns.replacements(state.run), argv)
    return isolation.entering(supervisor, network, argv)


def small_disk(state: State) -> Path:
    """Returns a folder on a file system that is small enough to fill. It is removed with the lab."""
    return Path(f"/proc/{require_running(state)}/root{client.small_disk(state.run)}")


def fault(state: State, node: str, kind: str) -> None:
    require_running(state)
    client.fault(state.run, node, kind)


def machine(
    state: State,
    name: str,
    address: str,
    version: str,
    disks: Sequence[Drive] = (),
    architecture: str = "amd64",
    *,
    secure_boot: bool = False,
    ipv6: str | None = None,
) -> None:
    require_running(state)
    client.machine(state.run, name, address, version, disks, architecture, secure_boot=secure_boot, ipv6=ipv6)
