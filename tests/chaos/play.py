"""One round, from its edits to its verdict."""

import contextlib
import re
import time
from dataclasses import dataclass, field

from chaos import oracle, recovery
from chaos.arena import HASTY
from chaos.storm import Storm
from chaos.wanted import CLUSTER

_SHOWN = 3000


@dataclass
class Verdict:
    edits: list[str]
    struck: list[dict] = field(default_factory=list)
    recovery: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """By the promise that was broken."""
    converged: bool = False
    """Whether another round can follow, be it only after an `up` more than was promised."""
    seconds: int = 0

    @contextlib.contextmanager
    def checking(self, promise):
        try:
            yield
        except Exception as error:
            words = re.sub(r"(?s)\nOutputs:.*?\nResources:", "", str(error))
            self.failures[promise] = f"{type(error).__name__}: {words[-_SHOWN:]}"


def play(arena, round_):
    verdict = Verdict([f"{edit.kind} {edit.subject}".strip() for edit in round_.edits])
    began, journal_length, repairs = time.monotonic(), len(arena.lab.journal()), arena.repairs.copy()
    with verdict.checking("the faults clear"):
        weather(arena, round_, verdict)
    flags = recovery.flags(verdict.recovery)
    for promise in ("one up reaches the declaration", "a second up reaches it"):
        with verdict.checking(promise):
            recovery.wait_for_the_faults_to_clear(arena)
            verdict.recovery += recovery.replace_what_is_broken(arena)
            outputs = arena.converge(*flags)
            oracle.reaches_the_declaration(arena, outputs)
            verdict.converged = True
            break
    if verdict.converged:
        with verdict.checking("only what was asked is wiped"):
            oracle.wiped_what_was_asked(round_, arena.repairs - repairs, arena.lab.journal()[journal_length:])
        with verdict.checking("no leaked resource"):
            oracle.leaks_no_resource(arena)
        with verdict.checking("no leaked secret"):
            oracle.leaks_no_secret(arena, outputs)
        with verdict.checking("an empty preview"):
            verdict.recovery += recovery.clear_pending_operations(arena)
            oracle.previews_nothing(arena)
    with verdict.checking("no violation"):
        assert not (violations := arena.lab.take_violations()), violations
    verdict.seconds = round(time.monotonic() - began)
    return verdict


def weather(arena, round_, verdict):
    """Runs the `up`s that meet faults, until one gets through."""
    nodes = list(dict.fromkeys([*round_.wanted.nodes, *(round_.before.nodes if round_.before else ())]))
    journal_length = len(arena.lab.journal())
    arena.begin_round(round_.wanted)
    arena.declare(HASTY)
    for index, run in enumerate(round_.runs):
        flags = recovery.flags(verdict.recovery) if index else []
        flags += ["--replace", f"**::{CLUSTER}-bootstrap"] * run.repeats_bootstrap
        storm = Storm(arena, nodes, journal_length)
        try:
            status = storm.blow(run, flags)
        finally:
            verdict.struck += storm.struck
        verdict.recovery += recovery.after_a_run(arena, status)
        if status == 0 and not storm.has_said("does not answer"):
            break
