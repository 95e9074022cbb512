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
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pulumi import automation

from talostack.clients import state_files, this_machine
from talostack.clients.state_files import Backend, StateFile
from talostack.errors import TalostackError
from talostack.machineconfig.redact import scrub
from talostack.nodes import reporting
from talostack.project import interrupts, leasing, locks, moved, state_repair
from talostack.project.events import Listener, Transcript
from talostack.project.failures import BadInput, CutShort, Throttled, Unreadable
from talostack.project.pulumi_process import PulumiProcess
from talostack.project.snapshot import Resource, Snapshot, is_lasting_volume
from talostack.sources.openstack.rules import provider_errors, throttling, unreadable

PROJECT = "talostack"
Program = Callable[[], None]
_SERVE = "from talostack.plugin.server import main; main()"
# Its advice is for someone who has no Talostack to clear them.
_PENDING = "Attempting to deploy or update resources with"
_ON_A_CLOUD = {"OS_CLOUD", "OS_AUTH_URL"}
T = TypeVar("T")


class _Workspace(automation.LocalWorkspace):
    def select_stack(self, stack_name: str) -> None:
        """Each call names its stack, and the user's own selection must stay as it is."""

    def create_stack(self, stack_name: str) -> None:
        """To select it, Pulumi would write the backend's URL with its password into its home."""
        provider = ["--secrets-provider", self.secrets_provider] if self.secrets_provider else []
        self._run_pulumi_cmd_sync(["stack", "init", stack_name, "--no-select", *provider])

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
    say: Callable[[str], None] = lambda _: None

    def with_variables(self, variables: Mapping[str, str]) -> "Engine":
        return replace(self, environment={**self.environment, **variables})

    @contextlib.contextmanager
    def with_own_project(self, config: Mapping[str, Any] = throttling.CONFIG) -> Iterator["Engine"]:
        """For our programs. They run in the current folder, on the provider of this installation."""
        with tempfile.TemporaryDirectory(prefix="talostack-") as name:
            provider = Path(name, "pulumi-resource-talostack")
            provider.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", "-c", _SERVE])} "$@"\n')
            provider.chmod(0o755)
            plugins = {"providers": [{"name": "talostack", "path": name}]}
            project = {"name": PROJECT, "runtime": "python", "main": str(Path.cwd()), "plugins": plugins}
            Path(name, "Pulumi.json").write_text(json.dumps(project | {"config": config}))
            # The stack's settings go with this folder, so the state has to say how it is encrypted.
            environment = {**self.environment, "PULUMI_FALLBACK_TO_STATE_SECRETS_MANAGER": "true"}
            yield replace(self, project=Path(name), environment=environment, inline=True)

    @contextlib.contextmanager
    def scratch(self, stack: str) -> Iterator["Engine"]:
        """With that one empty stack, in a backend that is thrown away."""
        # Without retries, a cloud that is out of reach shows at once.
        with self.with_own_project(config={}) as own:
            state = {"PULUMI_BACKEND_URL": own.project.as_uri(), "PULUMI_CONFIG_PASSPHRASE": secrets.token_hex()}
            engine = replace(own, environment={**own.environment, **state}, secrets_provider=None)
            engine.create(stack)
            yield engine

    @functools.cached_property
    def _process(self) -> PulumiProcess:
        # A destroy on a new machine needs talostack-step, and Pulumi its own language hosts.
        path = [self.environment.get("PATH", os.defpath), sysconfig.get_path("scripts"), Path(self.pulumi[0]).parent]
        ours = {"PATH": os.pathsep.join(map(str, path)), "PULUMI_SKIP_UPDATE_CHECK": "true", reporting.WANTED: "1"}
        # Pulumi's own default is four operations for each core.
        is_wide = 4 * (os.cpu_count() or 1) > throttling.MOST_AT_ONCE and self.environment.keys() & _ON_A_CLOUD
        bound = {"PULUMI_PARALLEL": str(throttling.MOST_AT_ONCE)} if is_wide else {}
        return PulumiProcess(*self.pulumi, {**bound, **self.environment, **ours}, self._records)

    @property
    def _records(self) -> locks.Records:
        return locks.Records(state_files.pulumi_home(self.environment).absolute() / this_machine.FOLDER)

    @functools.cached_property
    def _files(self) -> Backend | None:
        """None unless the backend is a folder."""
        project = state_files.project_in([self.project])
        folder = state_files.backend_folder(self.environment, project)
        return Backend(self.project / folder, str(project["name"])) if folder and project else None

    def _state(self, stack: str) -> StateFile | None:
        return self._files.state(stack) if self._files else None

    def _workspace(self, variables: Mapping[str, str] | None = None) -> _Workspace:
        return _Workspace(
            str(self.project), env_vars=variables, secrets_provider=self.secrets_provider, pulumi_command=self._process
        )

    def stacks(self) -> dict[str, bool]:
        """Their names, and whether each is the selected one."""
        try:
            with self._explained():
                return {stack.name: stack.current for stack in self._workspace().list_stacks()}
        except CutShort:
            if not self._files:
                raise
            return dict.fromkeys(self._files.stacks(), False)

    def create(self, stack: str) -> None:
        def create() -> None:
            with self._explained(), contextlib.suppress(automation.StackAlreadyExistsError):
                self._workspace().create_stack(stack)

        self._past_a_dead_lock(stack, create)

    def repair(self, stack: str) -> None:
        """What a full disk or a power cut has done to its files, and to those of its add-ons."""
        if files := self._files:
            for each in (stack, *(name for name in files.stacks() if self.inline and name.startswith(f"{stack}."))):
                state_repair.repair(files, each, self._records, self.say)

    def was_repaired(self, stack: str) -> bool:
        return bool((state := self._state(stack)) and state.remnant.exists())

    def end_repair(self, stack: str) -> None:
        if state := self._state(stack):
            state.remnant.unlink(missing_ok=True)

    def snapshot(self, stack: str) -> Snapshot | None:
        with self._explained(), contextlib.suppress(automation.StackNotFoundError):
            return Snapshot.of(self._workspace().export_stack(stack).deployment or {})
        if self.inline:
            moved.refuse(stack, self.stacks())
        return None

    def forget(self, stack: str, *, force: bool = False) -> None:
        def remove() -> None:
            with self._explained():
                self._workspace().remove_stack(stack, force=force)

        state = self._state(stack)
        self._past_a_dead_lock(stack, remove)
        for file in (state.copy, state.remnant) if state else ():
            file.unlink(missing_ok=True)

    def export(self, stack: str) -> dict[str, Any]:
        """With its secrets encrypted."""
        return dict(json.loads(self._command(stack, "stack", "export")))

    def overwrite(self, stack: str, exported: Mapping[str, Any]) -> None:
        """In one write. Pulumi drops the pending operations."""
        with tempfile.NamedTemporaryFile("w", prefix="talostack-") as file:
            json.dump(exported, file)
            file.flush()
            self._command(stack, "stack", "import", "--file", file.name)

    def unprotect(self, stack: str) -> None:
        self._command(stack, "state", "unprotect", "--all", "--yes")

    def take_in(self, stack: str, ids: Mapping[str, str]) -> None:
        """Notes that these pending creations have ended, by URN, and drops the others. A refresh has to follow."""
        if not ids:
            return
        exported = self.export(stack)
        begun = {each["resource"]["urn"]: each["resource"] for each in exported["deployment"]["pending_operations"]}
        made = [begun[urn] | {"id": id_, "outputs": begun[urn]["inputs"] | {"id": id_}} for urn, id_ in ids.items()]
        exported["deployment"]["resources"] += made
        self.overwrite(stack, exported)

    def clear_pending(self, stack: str, saved: Snapshot) -> None:
        root = next(iter((*saved.resources, *saved.pending, *saved.changing))).urn
        # Pulumi reads the state for this before it takes the lock, and would undo the last writes of a live run.
        self.require_unlocked(stack, root)
        self._run(
            automation.Stack.refresh, stack, None, {}, show_secrets=False, target=[root], clear_pending_creates=True
        )

    def unlock(self, stack: str, only: Sequence[locks.Holder] | None = None) -> None:
        if self._files:
            # Pulumi's own command needs a whole state, and removes whichever lock is there by then.
            for file in self._files.locks(stack):
                if only is None or ((lock := state_files.read(file)) and locks.Holder.of(lock) in only):
                    file.unlink(missing_ok=True)
            return
        with self._explained():
            automation.Stack.select(stack, self._workspace()).cancel()

    def _command(self, stack: str, *arguments: str) -> str:
        def run() -> str:
            with self._explained():
                return self._process.run([*arguments, "--stack", stack], str(self.project), {}).stdout

        return self._past_a_dead_lock(stack, run)

    def _past_a_dead_lock(self, stack: str, attempt: Callable[[], T]) -> T:
        """Pulumi takes the lock before it does anything, so an attempt that met one can be made again."""
        try:
            return attempt()
        except locks.Held as held:
            with interrupts.deferred():
                self._records.claim(held.holders)
                self.unlock(stack, held.holders)
            self.say(f"The run that held the lock of {stack} is gone, so its lock is removed: {held.holders[0]}.")
        return attempt()

    def planned_creations(self, stack: str, program: Program | None) -> list[Resource]:
        found: list[Resource] = []

        def take(event: automation.EngineEvent) -> None:
            step = event.resource_pre_event.metadata if event.resource_pre_event else None
            if step and step.new and step.op is automation.OpType.CREATE:
                found.append(Resource(step.urn, step.type, None, None, None, False, dict(step.new.inputs or {}), {}))

        # It may stop at the very leak that is being looked for, and an update says so if it has another reason.
        with contextlib.suppress(automation.CommandError):
            automation.Stack.select(stack, self._workspace()).preview(program=program, on_event=take)
        return found

    def preview(
        self, stack: str, program: Program | None, listener: Listener | None = None, *, plans: str = "", **more: Any
    ) -> Transcript:
        """`plans` is a folder. An update that is given the same one does no more than this preview shows."""
        return self._run(automation.Stack.preview, stack, listener, {reporting.PLANS: plans}, program=program, **more)

    def up(
        self,
        stack: str,
        program: Program | None,
        listener: Listener,
        losses: Sequence[str],
        *,
        plans: str = "",
        **more: Any,
    ) -> Transcript:
        """`losses` are the only nodes that it may remove or wipe."""
        variables = {reporting.CONFIRMED: ",".join(losses), reporting.PLANS: plans}
        return self._run(automation.Stack.up, stack, listener, variables, program=program, show_secrets=False, **more)

    def destroy(self, stack: str, listener: Listener, variables: dict[str, str]) -> Transcript:
        self._prepare_destroy(stack)
        # With a refresh, what was deleted by hand is no obstacle.
        return self._run(automation.Stack.destroy, stack, listener, variables, show_secrets=False, refresh=True)

    def _prepare_destroy(self, stack: str) -> None:
        """A destroy runs no program that could set options. The secrets stay encrypted on the way."""
        with self._explained():
            saved = json.loads(self._process.run(["stack", "export", "--stack", stack], str(self.project), {}).stdout)
            state = throttling.with_retries(saved)
            for each in filter(is_lasting_volume, state["deployment"].get("resources") or ()):
                each["retainOnDelete"] = True
            if state != saved:
                with tempfile.NamedTemporaryFile("w", prefix="talostack-") as file:
                    json.dump(state, file)
                    file.flush()
                    self._process.run(["stack", "import", "--stack", stack, "--file", file.name], str(self.project), {})

    def refresh(self, stack: str, urns: list[str] | None = None, *, exclude: list[str] | None = None) -> None:
        self._run(automation.Stack.refresh, stack, None, {}, show_secrets=False, target=urns, exclude=exclude)

    def require_unlocked(self, stack: str, component: str) -> None:
        """A refresh of a component alone takes the lock, and changes nothing."""
        self._run(automation.Stack.refresh, stack, None, {}, show_secrets=False, target=[component])

    def _run(
        self, verb: Callable[..., object], stack: str, listener: Listener | None, variables: dict[str, str], **more: Any
    ) -> Transcript:
        """After a 429 it tries again, slowly if it only reads, and at last without its refresh."""
        run = functools.partial(self._run_readable, verb, stack, listener, variables)
        slowly = {"parallel": 1} if verb in (automation.Stack.preview, automation.Stack.refresh) else {}
        for options in (more, more | slowly):
            try:
                return run(**options)
            except Throttled as refusal:
                service = refusal.service
            self.say(f"{service} limits the rate of requests, so Pulumi runs again in {throttling.pause(service)} s.")
            time.sleep(throttling.pause(service))
        if not more.get("refresh") or service == provider_errors.KEYSTONE:
            return run(**more | slowly)
        transcript = run(**more | {"refresh": False})
        transcript.is_unrefreshed = True
        transcript.warnings.append(f"The cloud was not read anew, as {service} limits the rate of requests.")
        return transcript

    def _run_readable(
        self, verb: Callable[..., object], stack: str, listener: Listener | None, variables: dict[str, str], **more: Any
    ) -> Transcript:
        try:
            return self._run_once(verb, stack, listener, variables, **more)
        except Unreadable:
            if verb is automation.Stack.preview or not more.get("refresh"):
                raise
        # Unlike a preview, it has saved all that it could read.
        return self._run_once(verb, stack, listener, variables, **more | {"refresh": False})

    def _run_once(
        self, verb: Callable[..., object], stack: str, listener: Listener | None, variables: dict[str, str], **more: Any
    ) -> Transcript:
        transcript, self._process.engine_runs = Transcript(self.tidy, listener or (lambda _: None)), False

        def take(event: automation.EngineEvent) -> None:
            if event.prelude_event or event.summary_event:
                self._process.engine_runs = bool(event.prelude_event)
            # An exception here would end the stream of events, and a closed terminal or pipe is no reason to.
            with contextlib.suppress(OSError):
                transcript.take(event)

        def attempt() -> None:
            state = None if verb is automation.Stack.preview else self._state(stack)
            with interrupts.deferred(), self._explained(transcript, verb), state_repair.kept_whole(state):
                verb(automation.Stack.select(stack, self._workspace(variables)), on_event=take, color="never", **more)

        self._past_a_dead_lock(stack, attempt)
        return transcript

    def tidy(self, message: str) -> str:
        message = re.sub(r"<\{%.*?%\}>|\x1b\[[0-9;]*m", "", message).strip()
        if message.removeprefix("warning: ").startswith(_PENDING):
            return ""
        if self.inline:
            message = re.sub(r"`pulumi up( --refresh)?`", "`talostack converge`", message)
        return scrub(message, self.secrets)

    @contextlib.contextmanager
    def _explained(self, transcript: Transcript | None = None, verb: object = None) -> Iterator[None]:
        try:
            yield
        except automation.CommandError as error:
            stderr = self.tidy(str(error).rpartition("\n stderr: ")[2]).removeprefix("error: ")
            if isinstance(error, automation.ConcurrentUpdateError):
                raise locks.Held(locks.holders_in(stderr)) from None
            cure = "`talostack converge`" if self.inline else "`talostack sweep`"
            if "passphrase" in stderr:
                where = "state.passphrase in secrets.yaml, or " * self.inline
                cause = "is not the one that the state was made with" if "incorrect" in stderr else "is missing"
                raise BadInput(f"The passphrase {cause}. Set {where}PULUMI_CONFIG_PASSPHRASE.") from None
            if self._is_cut_short(stderr) and not (transcript and transcript.errors):
                raise CutShort(
                    f"The state's file is cut short, as a full disk leaves it. Make room, and run {cure}, which "
                    "puts its last whole copy back."
                ) from None
            said = transcript.errors or [*transcript.noise, stderr] if transcript else [stderr]
            words = "\n".join(filter(None, said)) or "Pulumi failed, and gave no reason."
            if refusal := leasing.as_failure(words):
                raise refusal from None
            if service := throttling.service_in(words):
                if verb is automation.Stack.up and transcript and transcript.changes:
                    raise TalostackError(f"{words}\n{throttling.as_error(service)}") from None
                raise Throttled(service) from None
            if (statuses := unreadable.named_in(words)) and not (transcript and transcript.changes):
                raise Unreadable(statuses) from None
            raise (BadInput if re.search(r"\d+ problems? in the", words) else TalostackError)(words) from None

    def _is_cut_short(self, stderr: str) -> bool:
        if not (self._files and re.search(r"unexpected end of JSON input|EOF|invalid character", stderr)):
            return False
        return any(map(self._files.is_damaged, self._files.stacks()))
