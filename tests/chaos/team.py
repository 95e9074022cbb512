"""People who share one cluster, make a mistake, and recover as the manual says."""

import contextlib
import itertools
import time
from collections import Counter

from chaos import cuts, mistakes, oracle
from chaos.checkouts import Command, Program
from chaos.desired import CLUSTER, LONG_TIMEOUTS
from chaos.inventory import CloudInventory
from chaos.verdict import Verdict
from support.hand_built import eventually
from support.stack import Stack

_ROUND = 400


def small_team(lab, folder, desired, *, command):
    """Returns a team with a small cluster on OpenStack."""
    if command:
        original = Command(lab, folder / "original/project")
    else:
        env = {"PULUMI_BACKEND_URL": f"file://{folder}/original/backend"}
        (backend := folder / "original/backend").mkdir(parents=True)
        original = Program(Stack(lab, folder / "original/project", {CLUSTER: {}}, env=env), backend)
    team = Team(original, CloudInventory(lab), folder, desired)
    original.declare(team.spec(desired))
    original.update().wait().must_succeed()
    return team


class Team:
    def __init__(self, original, inventory, folder, desired, repairs=None):
        """`original` is the checkout with the current state, and `folder` takes the copies.

        Metal has no `inventory`.
        """
        self.lab, self.original, self.desired = original.lab, original, desired
        self._inventory, self._repairs = inventory, Counter() if repairs is None else repairs
        self._machines = (folder / f"copy-{number}" for number in itertools.count(1))
        self._old, self._verdict, self._is_settled = [], Verdict([]), False

    def spec(self, desired):
        """Returns the inputs, with the consents that the change from the current cluster needs."""
        return desired.spec(self._repairs, self.desired.consents_for(desired)) | {"timeouts": LONG_TIMEOUTS}

    def keep_a_copy(self):
        """Copies the checkout. Call it just before a change, which makes the copy out of date."""
        self._old.append(self._copy(self.original))

    def _copy(self, checkout):
        return checkout.copy(next(self._machines))

    def play(self, mistake):
        plays = {
            mistakes.OldState: self._old_state,
            mistakes.WrongLogin: self._wrong_login,
            mistakes.CutFile: self._cut_file,
            mistakes.TwoCopies: self._two_copies,
        }
        began, verdict = time.monotonic(), Verdict([])
        self._verdict, self.original.transcript[:] = verdict, []
        verdict.struck.append({"kind": mistake.kind, "hit": f"{type(self.original).__name__}: {mistake}"})
        self._is_settled = False
        with verdict.checking("the way out works"):
            plays[type(mistake)](mistake)
        with verdict.checking("the true state settles"):
            self.original.declare(self.spec(mistake.after))
            assert self._is_settled or self.original.is_settled(), self.original.transcript[-1]
        if self._inventory:
            resources = self._inventory.take()
            with verdict.checking("no server is lost"):
                oracle.has_every_server(resources, mistake.after.nodes)
            with verdict.checking("no leaked resource"):
                oracle.state_knows_everything(resources, self.original.known_ids(), self._inventory.project)
        with verdict.checking("no violation"):
            assert not (violations := self.lab.take_violations()), violations
        self.desired, verdict.converged = mistake.after, not verdict.failures
        verdict.seconds = round(time.monotonic() - began)
        return verdict

    def _old_state(self, mistake):
        if mistake.edit:
            self._change(mistake.after)
        old = self._copy(self._old[-min(mistake.age, len(self._old))])
        if mistake.pulled:
            old.declare(self.spec(self.desired))
        self._is_refused(old)
        if mistake.recovers:
            old.declare(self.spec(self.desired))
            self._recover(old)
            self.original.take_state(old)

    def _wrong_login(self, mistake):
        if mistake.refresh == "alone":
            with self._changing_nothing():
                self.original.refresh(mistake.login).wait()
        else:
            self.original.declare(self.spec(mistake.edited))
            self._is_refused(self.original, login=mistake.login, refresh=bool(mistake.refresh))
            self.original.declare(self.spec(self.desired))
        # No provider can keep plain Pulumi from saving what its refresh did not find.
        if mistake.refresh and isinstance(self.original, Program):
            with self._changing_nothing():
                _, update = self._run(self.original)
            if not update.succeeded:
                self._recover(self.original)

    def _cut_file(self, mistake):
        whole = self.original.text(spec := self.spec(self.desired))
        rest = cuts.cut(whole, mistake)
        at_stake = set() if mistake.seconds else cuts.may_wipe(spec, cuts.spec_in(rest))
        brought = cuts.wiped_between(cuts.spec_in(rest), spec) - set(self.desired.nodes)
        if mistake.seconds:
            with self._wiping(brought):
                self._cut_under_watch(whole, rest, mistake.seconds)
        else:
            self.original.file.write_text(rest)
            with self._wiping(at_stake) as seen:
                plan, _ = self._run(self.original)
            if not plan.succeeded:
                self._judge_untouched(seen)
            self.original.file.write_text(whole)
        self._is_settled = self.original.is_settled()
        if not self._is_settled:
            self._verdict.recovery.append("update with the whole file")
            self._update(at_stake | brought)

    def _cut_under_watch(self, whole, rest, seconds):
        def wait_for_a_round():
            before = watch.output.count(" round: ")
            eventually(lambda: watch.output.count(" round: ") > before or watch.process.poll() is not None, _ROUND)
            assert watch.process.poll() is None, str(watch)

        with self.lab.held_to(lambda: watch.output):
            watch = self.original.watch()
            try:
                # The next round then starts within a second, and finds the cut.
                wait_for_a_round()
                self.original.file.write_text(rest)
                time.sleep(seconds)
                self.original.file.write_text(whole)
                wait_for_a_round()
            finally:
                watch.process.terminate()
                watch.wait()

    def _two_copies(self, mistake):
        duplicate = self._copy(self.original)
        sides = {self.original: mistake.after, duplicate: mistake.other}
        for checkout, desired in sides.items():
            checkout.declare(self.spec(desired))
        plans = [each.wait() for each in [checkout.plan() for checkout in sides]]
        shown = "".join(each.must_succeed().output for each in plans)
        first, second = sides if mistake.head_start >= 0 else reversed(sides)
        with self._wiping(set().union(*map(self._wiped_for, sides.values()))) as seen, self.lab.held_to(shown):
            updates = {first: first.update()}
            time.sleep(abs(mistake.head_start))
            updates[second] = second.update()
            winners = [checkout for checkout, update in updates.items() if update.wait().succeeded]
        with self._verdict.checking("of two copies, one goes on"):
            assert len(winners) == 1, "\n".join([*map(str, updates.values()), f"{len(winners)} did"])
        winner = next(iter(winners), self.original)
        with self._verdict.checking("a refused run changes nothing"):
            oracle.disturbed_only(self.desired.nodes_changed_by(sides[winner]), seen.entries)
        # The loser's state is an old one from now on.
        self._old.append(self._copy(self.original if winner is duplicate else duplicate))
        self.desired = sides[winner]
        if winner is duplicate:
            self.original.take_state(duplicate)
        if self.desired != mistake.after:
            self._change(mistake.after)

    def _change(self, desired):
        self.original.declare(self.spec(self.desired))
        self.keep_a_copy()
        self.original.declare(self.spec(desired))
        self._update(self._wiped_for(desired))
        self.desired = desired

    def _update(self, at_stake):
        with self._wiping(at_stake):
            runs = self._run(self.original)
        for run in runs:
            run.must_succeed()

    def _wiped_for(self, desired):
        return cuts.wiped_between(self.spec(self.desired), self.spec(desired))

    def _run(self, checkout, **options):
        """Runs a plan, then an update that must stay within it. As in a careless script, a refusal does not stop it."""
        plan = checkout.plan(**options).wait()
        with self.lab.held_to(plan.output):
            return plan, checkout.update(**options).wait()

    def _is_refused(self, checkout, **options):
        with self._changing_nothing():
            runs = self._run(checkout, **options)
        with self._verdict.checking("it is refused"):
            others = [run for run in runs if run.succeeded or "Traceback (most recent" in run.output]
            assert not others, "\n".join(map(str, others))

    def _recover(self, checkout):
        self._verdict.recovery.append("recover")
        with self._changing_nothing("a recovery changes nothing"):
            recovery = checkout.recover().wait()
        recovery.must_succeed()

    @contextlib.contextmanager
    def _changing_nothing(self, promise="a refused run changes nothing"):
        with self._wiping(set()) as seen:
            yield
        self._judge_untouched(seen, promise)

    def _judge_untouched(self, seen, promise="a refused run changes nothing"):
        with self._verdict.checking(promise):
            oracle.disturbed_only(set(), seen.entries)
            oracle.cloud_is_the_same(seen.before, seen.after)

    @contextlib.contextmanager
    def _wiping(self, at_stake):
        """Only these nodes may lose their server or their disk."""
        with self._observed() as seen:
            yield seen
        with self._verdict.checking("no server is lost"):
            oracle.lost_only(at_stake, seen)
        with self._verdict.checking("no server is doubled"):
            oracle.doubled_none(seen)

    @contextlib.contextmanager
    def _observed(self):
        take = self._inventory.take if self._inventory else dict
        seen, start = oracle.Observation(take()), len(self.lab.journal())
        yield seen
        self.lab.catch_up()
        seen.after, seen.entries = take(), self.lab.journal()[start:]
