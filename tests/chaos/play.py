"""One round, from its edits to its verdict."""

import time

from chaos import oracle, recovery
from chaos.storm import Storm
from chaos.verdict import Verdict
from chaos.wanted import CLUSTER, HASTY, PATIENT


def play(arena, round_):
    verdict = Verdict(list(map(str, round_.edits)))
    began, journal_length, repairs = time.monotonic(), len(arena.lab.journal()), arena.repairs.copy()
    if round_.before:
        arena.team.keep_a_copy()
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
        arena.withdraw_consents()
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
    if verdict.converged:
        make_mistakes(arena, round_.mistakes, verdict)
    verdict.seconds = round(time.monotonic() - began)
    return verdict


def make_mistakes(arena, mistakes, verdict):
    arena.team.wanted = arena.wanted
    for mistake in mistakes:
        if arena.wanted.metal:
            arena.rack(set(mistake.nodes) - arena.racked)
        its = arena.team.play(mistake)
        arena.stack.transcript += arena.team.original.transcript
        verdict.struck += its.struck
        verdict.recovery += its.recovery
        verdict.failures |= {f"{mistake.kind}: {promise}": words for promise, words in its.failures.items()}
        verdict.converged, arena.wanted = its.converged, mistake.after
        arena.declare(PATIENT)
        if not verdict.converged:
            return


def weather(arena, round_, verdict):
    """Runs the `up`s that meet faults, until one gets through."""
    nodes = list(dict.fromkeys([*round_.wanted.nodes, *(round_.before.nodes if round_.before else ())]))
    journal_length = len(arena.lab.journal())
    arena.begin_round(round_.wanted)
    arena.declare(HASTY)
    # A kill keeps Pulumi from printing an update's own plan, so each `up` may also do what this one names.
    preview = arena.stack.run("pulumi", "preview", "--stack", arena.stack.name, "--non-interactive", check=False)
    arena.stack.transcript.append(shown := preview.stdout + preview.stderr)
    for index, run in enumerate(round_.runs):
        flags = recovery.flags(verdict.recovery) if index else []
        flags += ["--replace", f"**::{CLUSTER}-bootstrap"] * run.repeats_bootstrap
        storm = Storm(arena, nodes, journal_length)
        try:
            with arena.lab.held_to(lambda storm=storm: shown + "".join(storm.lines)):
                status = storm.blow(run, flags)
        finally:
            verdict.struck += storm.struck
        verdict.recovery += recovery.after_a_run(arena, status)
        if status == 0 and not storm.has_said("does not answer"):
            break
