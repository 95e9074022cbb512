"""What a run of Pulumi costs."""

import contextlib
import threading
import time
from dataclasses import dataclass

import psutil

_PAUSE = 0.25


def timed(work, *arguments, **options):
    start = time.monotonic()
    work(*arguments, **options)
    return time.monotonic() - start


@dataclass
class Cost:
    seconds: float = 0
    own_cpu: float = 0
    """Of the provider and the steps, with the talosctl that they start."""
    engine_cpu: float = 0
    engine_gibibytes: float = 0
    gibibytes: float = 0
    """The most that all of the run's processes held together. A page that several share counts once."""


def metered(work):
    """Measures the `pulumi` that the work starts. Sampling takes CPU, so runs with a time limit do not use it."""
    cost, done = Cost(), threading.Event()

    def follow():
        engine = None
        while not done.wait(_PAUSE):
            with contextlib.suppress(psutil.Error, StopIteration):
                engine = engine or next(each for each in psutil.Process().children(True) if each.name() == "pulumi")
                _sample(engine, cost)

    follower = threading.Thread(target=follow)
    follower.start()
    try:
        cost.seconds = timed(work)
    finally:
        done.set()
        follower.join()
    assert cost.own_cpu, "the provider was never seen"
    return cost


def _sample(engine, cost):
    own, memory, ours = 0, engine.memory_full_info().pss, set()
    cost.engine_gibibytes = max(cost.engine_gibibytes, memory / 2**30)
    # Parents come first, so a child that ends meanwhile is never counted twice.
    for process in engine.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            memory += process.memory_full_info().pss
            cpu, command = process.cpu_times(), " ".join(process.cmdline())
            runs_steps = "pulumi-resource-command" in command
            if runs_steps or "pulumi-resource-talostack" in command or process.ppid() in ours:
                ours.add(process.pid)
                # A process is charged for its children as they end.
                own += cpu.children_user + cpu.children_system + (0 if runs_steps else cpu.user + cpu.system)
    cost.own_cpu, cost.gibibytes = max(cost.own_cpu, own), max(cost.gibibytes, memory / 2**30)
    cost.engine_cpu = sum(engine.cpu_times()[:2])
