"""watch: converge, again and again. The component keeps to the windows, so a round may start at any time."""

import random
import time
from collections.abc import Callable
from typing import NoReturn

from talostack.driver import workplace
from talostack.driver.backup import Schedule, for_updates
from talostack.driver.converge import Outcome, converge
from talostack.driver.failures import BadInput, Locked
from talostack.driver.metrics import Board
from talostack.driver.parts import Audience, Run
from talostack.errors import TalostackError

LONGEST_PAUSE = 3600


def pause(interval: float, failures: int) -> float:
    """It doubles with each failure in a row."""
    return float(min(interval * 2 ** min(failures, 20), max(interval, LONGEST_PAUSE)))


def watch(
    choice: workplace.Choice,
    audience: Audience,
    board: Board,
    say: Callable[[str], None],
    *,
    interval: float,
    dry_run: bool,
    backup: bool,
) -> NoReturn:
    failures, backups = 0, Schedule(board, say)
    backups.start()
    while True:
        outcome: Outcome | None = None
        try:
            # The files are read anew, so a `git pull` is all that a change takes.
            with workplace.opened(choice, say, repairs=not dry_run) as place:
                if (place.cluster or place.stack) != board.cluster:
                    raise BadInput(f"name: it was {board.cluster} when watch started. Put it back.")
                if not board.certificates:
                    board.certify(place.find())
                backups.follow(place)
                run = Run(for_updates(place, wanted=backup), audience, dry_run, may_create=False)
                outcome = converge(place, run)
                backups.follow(place, outcome.deployed)
            errors = outcome.errors
        except (TalostackError, OSError) as error:
            errors = [error if isinstance(error, TalostackError) else TalostackError(str(error))]
            say(str(error))
        result = "success" if not errors else "locked" if all(isinstance(e, Locked) for e in errors) else "failure"
        board.ended(result, outcome)
        failures = failures + 1 if result == "failure" else 0
        # Two runners that meet at the lock may both give way, so they must not keep step.
        seconds = pause(interval, failures) * random.uniform(0.9, 1.1)
        say(f"round: {result}; the next is in {seconds:.0f} s")
        time.sleep(seconds)
