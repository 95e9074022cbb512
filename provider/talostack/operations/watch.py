"""watch: converge, again and again. The component keeps to the windows, so a round may start at any time."""

import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from talostack.backup.commands.backup import Schedule, for_updates
from talostack.errors import TalostackError
from talostack.nodes import planned_files
from talostack.nodes.planned_files import Digests
from talostack.operations.converge import Outcome, converge
from talostack.operations.metrics import Board
from talostack.project import files, folder
from talostack.project.failures import BadInput, Locked
from talostack.project.stacks import Reporter, Run

LONGEST_PAUSE = 3600
# Seconds for which changed files must stay the same. An editor, a checkout or a copy may be half-way through them.
QUIET = 10


def pause(interval: float, failures: int) -> float:
    """It doubles with each failure in a row."""
    return float(min(interval * 2 ** min(failures, 20), max(interval, LONGEST_PAUSE)))


def settled(known: Digests, say: Callable[[str], None]) -> Digests:
    """Waits until the files have stopped changing, unless they are as `known`. Their times prove nothing."""

    def look() -> Digests:
        return {path: planned_files.read(path) for path in files.paths(Path(files.CLUSTER_FILE))}

    seen, quiet = look(), 0
    if seen == known or not any(seen.values()):
        return seen
    say(f"waiting until the files have not changed for {QUIET} s")
    while quiet < QUIET:
        time.sleep(1)
        now = look()
        seen, quiet = now, quiet + 1 if now == seen else 0
    return seen


def watch(
    choice: folder.Choice,
    audience: Callable[[Digests], Reporter],
    board: Board,
    say: Callable[[str], None],
    *,
    interval: float,
    dry_run: bool,
    backup: bool,
) -> NoReturn:
    failures, backups = 0, Schedule(board, say)
    backups.start()
    known: Digests = {}
    while True:
        outcome: Outcome | None = None
        known = settled(known, say)
        try:
            # The files are read anew, so a `git pull` is all that a change takes.
            with folder.opened(choice, say, repairs=not dry_run) as place:
                planned = place.files.digests if place.files else {}
                if place.files and planned != known:
                    continue
                if (place.cluster or place.stack) != board.cluster:
                    raise BadInput(f"name: it was {board.cluster} when watch started. Put it back.")
                if not board.certificates:
                    board.certify(place.find())
                backups.follow(place)
                engine = for_updates(place, wanted=backup).with_variables(planned_files.as_variables(planned))
                run = Run(engine, audience(planned), dry_run, may_create=False)
                outcome = converge(place, run)
                backups.follow(place, outcome.deployed)
            errors = outcome.errors
        except (TalostackError, OSError) as error:
            errors = [error if isinstance(error, TalostackError) else TalostackError(str(error))]
            say(str(error))
        result = "success" if not errors else "locked" if all(isinstance(e, Locked) for e in errors) else "failure"
        board.ended(result, outcome)
        # Files that have changed meanwhile deserve a prompt try.
        failures = failures + 1 if result == "failure" and not planned_files.changed(known) else 0
        # Two runners that meet at the lock may both give way, so they must not keep step.
        seconds = pause(interval, failures) * random.uniform(0.9, 1.1)
        say(f"round: {result}; the next is in {seconds:.0f} s")
        time.sleep(seconds)
