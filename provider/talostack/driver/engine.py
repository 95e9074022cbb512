"""Pulumi's stacks in one backend, through the Automation API."""

import contextlib
import functools
import json
import os
import re
import secrets
import shlex
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pulumi import automation

from talostack.config.redact import scrub
from talostack.driver import interrupts
from talostack.driver.events import Listener, Transcript
from talostack.driver.failures import BadInput, Locked
from talostack.driver.pulumi_process import PulumiProcess
from talostack.driver.snapshot import Snapshot
from talostack.errors import TalostackError
from talostack.steps import reporting

PROJECT = "talostack"
Program = Callable[[], None]
_SERVE = "from talostack.plugin.server import main; main()"


class _Workspace(automation.LocalWorkspace):
    def select_stack(self, stack_name: str) -> None:
        """Each call names its stack, and the user's own selection must stay as it is."""

    def stack_outputs(self, stack_name: str) -> automation.OutputMap:
        """They are read from the snapshot, which saves two runs of the CLI after each update."""
        return {}


@dataclass(frozen=True, repr=False)
class Engine:
    pulumi: tuple[str, str]
    """The CLI's path and version."""
    project: Path
    environment: Mapping[str, str]
    secrets: Sequence[str]
    inline: bool = False
    """Whether the programs are ours, not the user's."""
    secrets_provider: str | None = None

    def with_variables(self, variables: Mapping[str, str]) -> "Engine":
        return replace(self, environment={**self.environment, **variables})

    @contextlib.contextmanager
    def with_own_project(self) -> Iterator["Engine"]:
        """For our programs. They run in the current folder, on the provider of this installation."""
        with tempfile.TemporaryDirectory(prefix="talostack-") as name:
            provider = Path(name, "pulumi-resource-talostack")
            provider.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", "-c", _SERVE])} "$@"\n')
            provider.chmod(0o755)
            plugins = {"providers": [{"name": "talostack", "path": name}]}
            project = {"name": PROJECT, "runtime": "python", "main": str(Path.cwd()), "plugins": plugins}
            Path(name, "Pulumi.json").write_text(json.dumps(project))
            # The stack's settings go with this folder, so the state has to say how it is encrypted.
            environment = {**self.environment, "PULUMI_FALLBACK_TO_STATE_SECRETS_MANAGER": "true"}
            yield replace(self, project=Path(name), environment=environment, inline=True)

    @contextlib.contextmanager
    def scratch(self, stack: str) -> Iterator["Engine"]:
        """With that one empty stack, in a backend that is thrown away."""
        with self.with_own_project() as own:
            state = {"PULUMI_BACKEND_URL": own.project.as_uri(), "PULUMI_CONFIG_PASSPHRASE": secrets.token_hex()}
            engine = replace(own, environment={**own.environment, **state}, secrets_provider=None)
            engine.create(stack)
            yield engine

    @functools.cached_property
    def _process(self) -> PulumiProcess:
        # A destroy on a new machine needs talostack-step, and Pulumi its own language hosts.
        path = [self.environment.get("PATH", os.defpath), sysconfig.get_path("scripts"), Path(self.pulumi[0]).parent]
        ours = {"PATH": os.pathsep.join(map(str, path)), "PULUMI_SKIP_UPDATE_CHECK": "true", reporting.WANTED: "1"}
        return PulumiProcess(*self.pulumi, {**self.environment, **ours})

    def _workspace(self, variables: Mapping[str, str] | None = None) -> _Workspace:
        return _Workspace(
            str(self.project), env_vars=variables, secrets_provider=self.secrets_provider, pulumi_command=self._process
        )

    def stacks(self) -> dict[str, bool]:
        """Their names, and whether each is the selected one."""
        with self._explained():
            return {stack.name: stack.current for stack in self._workspace().list_stacks()}

    def create(self, stack: str) -> None:
        with self._explained(), contextlib.suppress(automation.StackAlreadyExistsError):
            self._workspace().create_stack(stack)

    def snapshot(self, stack: str) -> Snapshot | None:
        with self._explained(), contextlib.suppress(automation.StackNotFoundError):
            return Snapshot.of(self._workspace().export_stack(stack).deployment or {})
        return None

    def forget(self, stack: str, *, force: bool = False) -> None:
        with self._explained():
            self._workspace().remove_stack(stack, force=force)

    def forget_resource(self, stack: str, urn: str) -> None:
        """With its children, and without a call to any provider."""
        arguments = ["state", "delete", urn, "--target-dependents", "--force", "--yes", "--stack", stack]
        with self._explained():
            self._process.run(arguments, str(self.project), {})

    def unprotect(self, stack: str) -> None:
        with self._explained():
            self._process.run(["state", "unprotect", "--all", "--yes", "--stack", stack], str(self.project), {})

    def unlock(self, stack: str) -> None:
        with self._explained():
            automation.Stack.select(stack, self._workspace()).cancel()

    def preview(self, stack: str, program: Program | None, listener: Listener | None = None, **more: Any) -> Transcript:
        return self._run(automation.Stack.preview, stack, listener, {}, program=program, **more)

    def up(
        self, stack: str, program: Program | None, listener: Listener, losses: Sequence[str], **more: Any
    ) -> Transcript:
        """`losses` are the only nodes that it may remove or wipe."""
        variables = {reporting.CONFIRMED: ",".join(losses)}
        return self._run(automation.Stack.up, stack, listener, variables, program=program, show_secrets=False, **more)

    def destroy(self, stack: str, listener: Listener, variables: dict[str, str]) -> Transcript:
        # With a refresh, what was deleted by hand is no obstacle.
        return self._run(automation.Stack.destroy, stack, listener, variables, show_secrets=False, refresh=True)

    def require_unlocked(self, stack: str, component: str) -> None:
        """A refresh of a component alone takes the lock, and changes nothing."""
        self._run(automation.Stack.refresh, stack, None, {}, show_secrets=False, target=[component])

    def _run(
        self, verb: Callable[..., object], stack: str, listener: Listener | None, variables: dict[str, str], **more: Any
    ) -> Transcript:
        transcript, self._process.engine_runs = Transcript(self.tidy, listener or (lambda _: None)), False

        def take(event: automation.EngineEvent) -> None:
            if event.prelude_event or event.summary_event:
                self._process.engine_runs = bool(event.prelude_event)
            # An exception here would end the stream of events, and a closed terminal or pipe is no reason to.
            with contextlib.suppress(OSError):
                transcript.take(event)

        with interrupts.deferred(), self._explained(transcript):
            verb(automation.Stack.select(stack, self._workspace(variables)), on_event=take, color="never", **more)
        return transcript

    def tidy(self, message: str) -> str:
        message = re.sub(r"<\{%.*?%\}>|\x1b\[[0-9;]*m", "", message).strip()
        if self.inline:
            message = re.sub(r"`pulumi up( --refresh)?`", "`talostack converge`", message)
        return scrub(message, self.secrets)

    @contextlib.contextmanager
    def _explained(self, transcript: Transcript | None = None) -> Iterator[None]:
        try:
            yield
        except automation.CommandError as error:
            stderr = self.tidy(str(error).rpartition("\n stderr: ")[2]).removeprefix("error: ")
            if isinstance(error, automation.ConcurrentUpdateError):
                holders = "".join(f" ({each})" for each in re.findall(r"created by (.*)", stderr))
                raise Locked(
                    f"Another run holds the stack's lock{holders}. Wait for it to end. "
                    "If it was killed, run `talostack unlock`."
                ) from None
            if "passphrase" in stderr:
                where = "state.passphrase in secrets.yaml, or " * self.inline
                cause = "is not the one that the state was made with" if "incorrect" in stderr else "is missing"
                raise BadInput(f"The passphrase {cause}. Set {where}PULUMI_CONFIG_PASSPHRASE.") from None
            if "unexpected end of JSON input" in stderr and not (transcript and transcript.errors):
                raise TalostackError(
                    "The state's file is cut short, as a full disk leaves it. Make room, and copy the newest whole "
                    "file of the stack in the backend's .pulumi/backups over the one in .pulumi/stacks."
                ) from None
            said = transcript.errors or [*transcript.noise, stderr] if transcript else [stderr]
            words = "\n".join(filter(None, said)) or "Pulumi failed, and gave no reason."
            raise (BadInput if re.search(r"\d+ problems? in the", words) else TalostackError)(words) from None
