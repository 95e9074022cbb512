"""Declares steps as pulumi-command resources, and writes the launcher through which they start."""

import asyncio
import contextlib
import copy
import os
import shlex
import sys
from collections.abc import Awaitable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pulumi
from pulumi_command import local

from talostack import codec
from talostack.errors import TalostackError
from talostack.nodes import context, fork_client, run_socket, tasks
from talostack.nodes.context import Mode, RunContext
from talostack.resources import engine, safekeeping
from talostack.resources.values import created, hidden, maybe
from talostack.spec.children import Verb
from talostack.spec.digest import short_digest

_INPUTS = ["create", "update", "delete", "interpreter", "environment", "stdin", "logging", "addPreviousOutputInEnv"]
# Seconds for the engine to print the step's own error, which says more than ours.
_GRACE = 3
_SDK_FRAMES = 6
_HOME = "${PULUMI_HOME:-$HOME/.pulumi}/talostack"
# A destroy does not run the program, so its steps fall back on the launcher `any`, and then on an installed Talostack.
_ANY = "any"
_ANYWHERE = (
    f'for f in "$0" {_ANY}; do [ -f "{_HOME}/$f" ] && . "{_HOME}/$f"; done; '
    'command -v talostack-step >/dev/null && exec talostack-step "$1"; '
)
_OR_FAIL = "echo 'Run pulumi preview once on this machine, then try again.' >&2; exit 1"
# On a machine without Talostack these are skipped, where any other `delete` fails.
_OPTIONAL = (Verb.CHECK_DESTROY, Verb.CHECK_LEASE, Verb.REPORT_OUTCOME)
# A step with one of these verbs gets its previous output in its environment, so that must be no secret.
_READS_PREVIOUS = {Verb.ROTATE, Verb.RELEASE}
_NO_TASK = (
    "The step {} cannot run, as a server, an address or a secret that it needs is not known. "
    "Run `pulumi up --refresh`, without --target."
)


@contextlib.contextmanager
def _short_stack_trace() -> Iterator[None]:
    """Shortens the stack trace that the SDK saves with each resource. The event loop's frames take a kilobyte."""
    before, sys.tracebacklimit = getattr(sys, "tracebacklimit", sys.maxsize), _SDK_FRAMES + 1
    try:
        yield
    finally:
        sys.tracebacklimit = before


class Launcher:
    """A shell file that starts a component's steps. It knows this machine's Python, so that the state does not."""

    def __init__(self, parent: pulumi.Resource, key: str | None) -> None:
        """`key` names the file. It is None in a preview that does not know the cluster's id."""
        self._parent, self._key, self._context = parent, key, RunContext(key=key or "")
        self._folder = Path(os.environ.get("PULUMI_HOME") or os.environ.get("HOME", "") + "/.pulumi", "talostack")
        self._write(_ANY, [])

    @classmethod
    def without_id(cls, parent: pulumi.Resource, name: str) -> "Launcher":
        """Returns the launcher of the steps that are declared before the cluster's id is known."""
        return cls(parent, "new-" + short_digest(f"{pulumi.get_project()}/{pulumi.get_stack()}/{name}"))

    def install(self, access: tasks.Access | None = None, *, is_recovery: bool = False) -> None:
        """Publishes the RunContext, and points the launcher at this provider's sockets."""
        if not self._key or pulumi.runtime.is_dry_run():
            return
        mode = Mode.DESTROY if engine.only_reads_the_program() else Mode.RECOVER if is_recovery else Mode.UPDATE
        run_socket.published[self._key] = codec.encode(RunContext(mode, self._key, access))
        for topic in (self._context.failure_topic, self._context.error_topic):
            run_socket.published.pop(topic, None)
        given = {run_socket.FOLDER: run_socket.provider_folder(), context.KEY: self._key}
        if access:
            # In a file, because they name every node, and no program starts with a variable of over 128 KiB.
            given[context.LAST_SETTINGS] = str(self._save(f"{self._key}.terms", codec.encode(access.settings)))
        lines = [f"export {name}={shlex.quote(value)}" for name, value in given.items()]
        client = shlex.join([sys.executable, "-P", "-S", fork_client.__file__, given[run_socket.FOLDER]])
        self._write(self._key, [*lines, f'[ -d "${run_socket.FOLDER}" ] && exec {client} -m talostack.steps "$1"'])

    @_short_stack_trace()
    def step(
        self,
        name: str,
        verb: str,
        task: Any,
        options: pulumi.ResourceOptions | None = None,
        *,
        reason: str | None = None,
        delete: str | None = None,
        triggers: list[Any] | None = None,
    ) -> local.Command:
        """Declares a step that runs when it is created, and again for each new `reason`.

        Without a reason it keeps its saved inputs. The verb `delete` runs before the step is replaced or deleted.
        """
        if task is None and verb != Verb.IDLE and not pulumi.runtime.is_dry_run():
            raise TalostackError(_NO_TASK.format(name))
        options = copy.copy(options or pulumi.ResourceOptions())
        options.parent, options.additional_secret_outputs = self._parent, ["stdout", "stderr"]
        options.delete_before_replace = options.delete_before_replace is not False
        if not reason:
            options.ignore_changes = [*_INPUTS, *(options.ignore_changes or ())]
        return local.Command(
            name,
            interpreter=self.interpreter(in_destroy=bool(delete and not options.deleted_with), delete=delete),
            create=str(verb),
            delete=delete and str(delete),
            stdin=hidden(task and self._stdin(name, task)),
            environment={"PLAN": reason or "create"},
            triggers=triggers,
            logging=local.Logging.STDERR,
            add_previous_output_in_env=verb in _READS_PREVIOUS or delete in _READS_PREVIOUS,
            opts=options,
        )

    def delete_step(
        self, name: str, verb: str, task: Any, after: Sequence[pulumi.Resource], reason: str | None = None
    ) -> local.Command:
        """Declares a step that acts only when it is deleted, which a destroy does before it deletes any of `after`."""
        options = pulumi.ResourceOptions(depends_on=list(after))
        return self.step(name, Verb.IDLE, task, options, reason=reason, delete=verb)

    async def secret_step(
        self, name: str, verb: str, task: Any, options: pulumi.ResourceOptions, *, delete: str
    ) -> str | None:
        """Declares a step that creates a secret once. Returns what it printed, once the state has that safely."""
        step = self.step(name, verb, task, options, delete=delete)
        await created(step.stdout)
        await safekeeping.require_stored(self._parent, step)
        return await step.stdout.future()

    def interpreter(self, *, in_destroy: bool, delete: str | None = None) -> pulumi.Input[list[str]]:
        """Returns a Command's `interpreter`. `in_destroy` tells that it may run without a provider."""
        script = _ANYWHERE + ("exit 0" if delete in _OPTIONAL else _OR_FAIL) if in_destroy else f'. "{_HOME}/$0"'
        return maybe(["/bin/sh", "-c", script, self._key] if self._key else None)

    def fail_at_the_end(self, message: str) -> None:
        """Gives an error to the step that the engine runs last."""
        run_socket.published[self._context.error_topic] = message

    async def unless_a_leave_fails(self, work: Awaitable[object]) -> None:
        """Waits for `work`. With --continue-on-error, the engine never ends a replacement whose `delete` failed."""
        task = asyncio.ensure_future(work)
        while not (await asyncio.wait([task], timeout=1))[0]:
            has_failed = self._context.failure_topic in run_socket.published
            if has_failed and not (await asyncio.wait([task], timeout=_GRACE))[0]:
                raise TalostackError("A node could not leave the cluster, so its server is kept.")
        await task

    def _stdin(self, step: str, task: Any) -> str:
        """Sends a large task over the socket. The state has each stdin twice, and a file backend rewrites it often."""
        text = codec.encode(task)
        if (saved := tasks.saved_part(task)) is None:
            return text
        run_socket.published[topic := f"{self._key}/{step}"] = text
        # The digest makes the stdin change when the task does.
        return tasks.with_ticket(saved, f"{short_digest(text)} {topic}")

    def _write(self, key: str, lines: list[str]) -> None:
        python = shlex.quote(sys.executable)
        # With exec, the process that the engine kills is the step itself. -P ignores the program's own modules.
        self._save(key, "\n".join([*lines, f'[ -x {python} ] && exec {python} -P -m talostack.steps "$1"\n']))

    def _save(self, name: str, text: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        draft = self._folder / f"{name}.{os.getpid()}"
        draft.write_text(text)
        return draft.replace(self._folder / name)
