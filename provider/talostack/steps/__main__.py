"""Runs one step: `python -m talostack.steps VERB`, with its task on stdin.

Pulumi shows both streams of a failed Command in clear. So the result, which may be secret, is printed last, and a
traceback is never printed.
"""

import os
import sys
import traceback
import typing
from typing import Any

from talostack import codec, messages
from talostack.errors import TalostackError
from talostack.nodes import reporting, run_socket, tasks, waiting
from talostack.nodes.context import RunContext
from talostack.nodes.session import Session
from talostack.spec.children import Verb
from talostack.steps import table

# A step that reads its previous output gets its previous stderr too, in one variable. Linux's limit is 128 KiB.
_LONGEST_SAVED_LOG = 120_000


def log(message: str) -> None:
    print(messages.safe(message), file=sys.stderr, flush=True)


def run(verb: str, stdin: str, context: RunContext) -> Any:
    """Calls the verb's function with the arguments that it names, and returns its result."""
    if (function := table.function_for(verb, context.mode)) is None:
        return None
    desired, is_delete = typing.get_type_hints(function), verb in table.tables_for(verb)[1]
    step_log = waiting.limited(log, _LONGEST_SAVED_LOG) if "previous" in desired else log
    given: dict[str, Any] = {"context": context, "log": step_log, "previous": None}
    if "task" in desired:
        topic = None if is_delete else tasks.topic_in(stdin)
        given["task"] = task = codec.decode(desired["task"], context.task(topic) if topic else stdin)
    if "session" in desired:
        given["session"] = Session(context.access_for_delete(task.access) if is_delete else task.access, step_log)
    if "previous" in desired and (printed := os.environ.get("PULUMI_COMMAND_STDOUT")):
        given["previous"] = codec.decode(typing.get_args(desired["previous"])[0], printed)
    return function(**{name: given[name] for name in desired if name != "return"})


def status_of(verb: str) -> int:
    """Runs the step, prints its result or its error, and returns its exit status."""
    context, status = RunContext(), 1
    try:
        context = RunContext.load()
        result = run(verb, sys.stdin.buffer.read().decode(), context)
    except TalostackError as error:
        reporting.record_failure(error)
        log(str(error))
    except KeyboardInterrupt:
        log("Interrupted. Run `pulumi up` again to go on from here.")
        status = 130
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        log(f"A bug in Talostack: {type(error).__name__} in {place.name}, {place.filename}:{place.lineno}")
    else:
        if result is not None:
            print(codec.encode(result))
        return 0
    if verb in (Verb.LEAVE, Verb.RELEASE):
        run_socket.mark(context.failure_topic)
    return status


def main() -> None:
    sys.exit(status_of(sys.argv[1]))


if __name__ == "__main__":
    main()
