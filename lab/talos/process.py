"""Real programs, run inside a node's network namespace."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from subprocess import DEVNULL

from lab.talos.system import System


def flags(values: Mapping[str, object]) -> list[str]:
    """A list repeats its flag."""
    lists = {name: value if isinstance(value, list) else [value] for name, value in values.items()}
    return [f"--{name}={value}" for name, each in lists.items() for value in each]


def write_file(system: System, name: str, content: bytes) -> Path:
    """Replaces a file in the node's folder in one step, as a running program may reload it."""
    path = system.disk.folder / name
    partial = path.with_suffix(".partial")
    partial.write_bytes(content)
    return partial.replace(path)


async def run_program(system: System, program: str, *arguments: str, grace: float = 0) -> int:
    """Returns the exit code. If cancelled, it ends the program, politely for `grace` seconds."""
    # The kernel kills the program when the lab's daemon dies.
    command = system.host.command(["setpriv", "--pdeathsig", "KILL", program, *arguments])
    # Dozens share the cores, so a second thread would only spin.
    environment = {"PATH": os.environ["PATH"], "GOGC": "400", "GOMAXPROCS": "1"}
    with (system.disk.folder / f"{program}.log").open("ab") as log:
        process = await asyncio.create_subprocess_exec(
            *command, cwd=system.disk.folder, env=environment, stdin=DEVNULL, stdout=log, stderr=log
        )
    system.programs[program] = process
    try:
        return await process.wait()
    finally:
        system.programs.pop(program, None)
        await _end(process, 0 if system.power_cut else grace)


async def keep_running(system: System, program: str, *arguments: str) -> None:
    while True:
        system.log(f"{program} exited with {await run_program(system, program, *arguments)}")
        await asyncio.sleep(5)


async def _end(process: asyncio.subprocess.Process, grace: float) -> None:
    try:
        if grace:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                process.terminate()
                async with asyncio.timeout(grace):
                    await process.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
