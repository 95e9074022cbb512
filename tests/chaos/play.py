"""One round, from its edits to its verdict."""

import time

from chaos import oracle, recovery
from chaos.desired import CLUSTER, LONG_TIMEOUTS, SHORT_TIMEOUTS
from chaos.injector import FaultInjector
from chaos.verdict import Verdict


def play(harness, round_):
    verdict = Verdict(list(map(str, round_.edits)))
    began, journal_length, repairs = time.monotonic(), len(harness.lab.journal()), harness.repairs.copy()
    if round_.before:
        harness.team.keep_a_copy()
    with verdict.checking("the faults clear"):
        run_with_faults(harness, round_, verdict)
    flags = recovery.flags(verdict.recovery)
    for promise in ("one up reaches the declaration", "a second up reaches it"):
        with verdict.checking(promise):
            recovery.wait_for_the_faults_to_clear(harness)
            verdict.recovery += recovery.replace_what_is_broken(harness)
            outputs = harness.converge(*flags)
            oracle.reaches_the_declaration(harness, outputs)
            verdict.converged = True
            break
    if verdict.converged:
        harness.withdraw_consents()
        with verdict.checking("only what was asked is wiped"):
            oracle.wiped_what_was_asked(round_, harness.repairs - repairs, harness.lab.journal()[journal_length:])
        with verdict.checking("no leaked resource"):
            oracle.leaks_no_resource(harness)
        with verdict.checking("no leaked secret"):
            oracle.leaks_no_secret(harness, outputs)
        with verdict.checking("an empty preview"):
            verdict.recovery += recovery.clear_pending_operations(harness)
            oracle.previews_nothing(harness)
    with verdict.checking("no violation"):
        assert not (violations := harness.lab.take_violations()), violations
    if verdict.converged:
        make_mistakes(harness, round_.mistakes, verdict)
    verdict.seconds = round(time.monotonic() - began)
    return verdict


def make_mistakes(harness, mistakes, verdict):
    harness.team.desired = harness.desired
    for mistake in mistakes:
        if harness.desired.metal:
            harness.rack(set(mistake.nodes) - harness.racked)
        its = harness.team.play(mistake)
        harness.stack.transcript += harness.team.original.transcript
        verdict.struck += its.struck
        verdict.recovery += its.recovery
        verdict.failures |= {f"{mistake.kind}: {promise}": message for promise, message in its.failures.items()}
        verdict.converged, harness.desired = its.converged, mistake.after
        harness.declare(LONG_TIMEOUTS)
        if not verdict.converged:
            return


def run_with_faults(harness, round_, verdict):
    """Runs the round's `up`s under faults, until one succeeds."""
    nodes = list(dict.fromkeys([*round_.desired.nodes, *(round_.before.nodes if round_.before else ())]))
    journal_length = len(harness.lab.journal())
    harness.begin_round(round_.desired)
    harness.declare(SHORT_TIMEOUTS)
    # A kill keeps Pulumi from printing an update's own plan, so each `up` may also do what this one names.
    preview = harness.stack.run("pulumi", "preview", "--stack", harness.stack.name, "--non-interactive", check=False)
    harness.stack.transcript.append(shown := preview.stdout + preview.stderr)
    for index, run in enumerate(round_.runs):
        flags = recovery.flags(verdict.recovery) if index else []
        flags += ["--replace", f"**::{CLUSTER}-bootstrap"] * run.repeats_bootstrap
        injector = FaultInjector(harness, nodes, journal_length)
        try:
            with harness.lab.held_to(lambda injector=injector: shown + "".join(injector.lines)):
                status = injector.run_up(run, flags)
        finally:
            verdict.struck += injector.struck
        verdict.recovery += recovery.after_a_run(harness, status)
        if status == 0 and not injector.has_printed("does not answer"):
            break
