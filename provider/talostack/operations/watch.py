"""`talostack watch`: converges in rounds. The component obeys the windows, so a round can start at any time."""

import random
import time
from typing import NoReturn

from talostack.backup.commands.backup import Schedule
from talostack.errors import BadInput, Locked, TalostackError
from talostack.nodes import planned_files
from talostack.nodes.planned_files import Digests
from talostack.operations import projects
from talostack.operations.converge import Outcome, converge
from talostack.operations.metrics import Metrics
from talostack.project import files
from talostack.project.folder import ProjectOptions
from talostack.project.reporter import Reporter

LONGEST_PAUSE = 3600
# Seconds for which changed files must stay the same. An editor, a checkout or a copy may still be writing them.
QUIET = 10


def pause(interval: float, failures: int) -> float:
    """Returns the seconds until the next round. They double with each failure in a row."""
    return float(min(interval * 2 ** min(failures, 20), max(interval, LONGEST_PAUSE)))


def settled(options: ProjectOptions, known: Digests) -> Digests:
    """Returns the files' digests. If they differ from `known`, it first waits until they stop changing."""

    def read() -> Digests:
        return {path: planned_files.read(path) for path in files.paths(options.folder / files.CLUSTER_FILE)}

    seen, quiet = read(), 0
    if seen == known or not any(seen.values()):
        return seen
    options.log(f"waiting until the files have not changed for {QUIET} s")
    while quiet < QUIET:
        time.sleep(1)
        now = read()
        seen, quiet = now, quiet + 1 if now == seen else 0
    return seen


def watch(
    options: ProjectOptions, reporter: Reporter, metrics: Metrics, *, interval: float, dry_run: bool, backup: bool
) -> NoReturn:
    failures, backups = 0, Schedule(metrics.backups, options.log)
    backups.start()
    known: Digests = {}
    while True:
        outcome: Outcome | None = None
        known = settled(options, known)
        try:
            # Each round reads the files again, so a `git pull` is enough to change the cluster.
            with projects.opened(options, repair=not dry_run) as project:
                if project.files and project.files.digests != known:
                    continue
                if (project.cluster or project.stack) != metrics.cluster:
                    raise BadInput(f"name: it was {metrics.cluster} when watch started. Put it back.")
                if not metrics.certificates:
                    metrics.record_certificates(project.find())
                backups.follow(project)
                outcome = converge(project, reporter, dry_run=dry_run, backup=backup, may_create=False)
                backups.follow(project, outcome.deployed)
            errors = outcome.errors
        except (TalostackError, OSError) as error:
            errors = [error if isinstance(error, TalostackError) else TalostackError(str(error))]
            options.log(str(error))
        result = "success" if not errors else "locked" if all(isinstance(e, Locked) for e in errors) else "failure"
        metrics.record_round(result, outcome)
        # Files that have changed meanwhile may fix the failure, so they end the back-off.
        failures = failures + 1 if result == "failure" and not planned_files.changed(known) else 0
        # Two runners that meet at the lock may both give way. The jitter keeps them from meeting again.
        seconds = pause(interval, failures) * random.uniform(0.9, 1.1)
        options.log(f"round: {result}; the next is in {seconds:.0f} s")
        time.sleep(seconds)
