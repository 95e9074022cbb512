"""Runs Pulumi on the stacks of one backend, through the Automation API."""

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
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pulumi import automation
from pulumi.automation import Stack

from talostack.clients import state_files, this_machine
from talostack.clients.state_files import Backend, StateFile
from talostack.errors import BadInput, TalostackError
from talostack.machineconfig.redact import scrub
from talostack.nodes import reporting
from talostack.project import locks, moved_state, provider_errors, settings, state
from talostack.project.events import Listener, Transcript
from talostack.project.interrupts import Interrupts
from talostack.project.provider_errors import PulumiError, Throttled, Unreadable
from talostack.project.pulumi_process import PulumiProcess
from talostack.project.state import Exported, Resource, Snapshot
from talostack.spec.documents import dig

PROJECT = "talostack"
Program = Callable[[], None]
T = TypeVar("T")
_SERVE = "from talostack.plugin.server import main; main()"
# Pulumi's warning about pending operations. It is hidden, because the command clears them itself.
_PENDING = "Attempting to deploy or update resources with"
_MOST_CLOUD_OPERATIONS = 16


class _Workspace(automation.LocalWorkspace):
    def select_stack(self, stack_name: str) -> None:
        """Does nothing. Each call names its stack, and the user's own selection must not change."""

    def stack_outputs(self, stack_name: str) -> automation.OutputMap:
        """Returns nothing. The snapshot has the outputs, which saves two runs of the CLI after each update."""
        return {}


class _Truncated(TalostackError):
    """A file of the backend is incomplete."""


@dataclass(frozen=True, repr=False)
class Engine:
    pulumi: tuple[str, str]
    """The path and the version of the Pulumi CLI."""
    folder: Path
    """The user's folder, in which programs and providers run."""
    environment: Mapping[str, str]
    secrets: Sequence[str]
    """The values to hide in messages."""
    inline_project: Path | None = None
    """The temporary Pulumi project of the command's own programs. None if the folder has the user's program."""
    secrets_provider: str | None = None
    log: Callable[[str], None] = lambda _: None
    interrupts: Interrupts = field(default_factory=Interrupts)

    @property
    def workdir(self) -> Path:
        return self.inline_project or self.folder.absolute()

    def with_variables(self, variables: Mapping[str, str]) -> "Engine":
        return replace(self, environment={**self.environment, **variables})

    @contextlib.contextmanager
    def with_inline_project(self, *, retries: bool = True) -> Iterator["Engine"]:
        """Yields an engine for the command's own programs, which use the provider of this installation."""
        with tempfile.TemporaryDirectory(prefix="talostack-") as name:
            provider = Path(name, "pulumi-resource-talostack")
            provider.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", "-c", _SERVE])} "$@"\n')
            provider.chmod(0o755)
            plugins = {"providers": [{"name": "talostack", "path": name}]}
            config = {"openstack:maxRetries": {"value": state.OPENSTACK_RETRIES}} if retries else {}
            project = {"name": PROJECT, "runtime": "python", "main": str(self.folder.resolve()), "plugins": plugins}
            Path(name, "Pulumi.json").write_text(json.dumps(project | {"config": config}))
            # The stack's settings file is deleted with this folder, so the state has to say how it is encrypted.
            environment = {**self.environment, "PULUMI_FALLBACK_TO_STATE_SECRETS_MANAGER": "true"}
            yield replace(self, inline_project=Path(name), environment=environment)

    @contextlib.contextmanager
    def scratch(self, stack: str) -> Iterator["Engine"]:
        """Yields an engine on a temporary backend that has only this stack, empty."""
        # Without retries, an unreachable cloud fails at once.
        with self.with_inline_project(retries=False) as inline:
            backend = {"PULUMI_BACKEND_URL": inline.workdir.as_uri(), "PULUMI_CONFIG_PASSPHRASE": secrets.token_hex()}
            engine = replace(inline.with_variables(backend), secrets_provider=None)
            engine.create(stack)
            yield engine

    @functools.cached_property
    def _process(self) -> PulumiProcess:
        # A destroy on a new machine needs talostack-step on PATH, and Pulumi needs its own language hosts.
        path = [self.environment.get("PATH", os.defpath), sysconfig.get_path("scripts"), Path(self.pulumi[0]).parent]
        ours = {"PATH": os.pathsep.join(map(str, path)), "PULUMI_SKIP_UPDATE_CHECK": "true", reporting.WANTED: "1"}
        environment = {**self.environment, **ours}
        # Pulumi's default of four operations per core would flood a cloud from a large machine.
        if 4 * (os.cpu_count() or 1) > _MOST_CLOUD_OPERATIONS and settings.has_credential(environment):
            environment.setdefault("PULUMI_PARALLEL", str(_MOST_CLOUD_OPERATIONS))
        return PulumiProcess(*self.pulumi, environment, self._records, self.interrupts)

    @property
    def _records(self) -> locks.Records:
        return locks.Records(state_files.pulumi_home(self.environment).absolute() / this_machine.FOLDER)

    @functools.cached_property
    def _files(self) -> Backend | None:
        """The backend's files, or None if the backend is not a folder."""
        project = state_files.project_in([self.workdir])
        folder = state_files.backend_folder(self.environment, project)
        name = dig(project, "name")
        return Backend(self.workdir / folder, str(name)) if folder and name else None

    def _state_file(self, stack: str) -> StateFile | None:
        return self._files.state(stack) if self._files else None

    def _workspace(self, variables: Mapping[str, str] | None = None) -> _Workspace:
        return _Workspace(str(self.workdir), env_vars=variables, pulumi_command=self._process)

    def stacks(self) -> dict[str, bool]:
        """Returns each stack's name, and whether it is the selected one."""
        try:
            with self._translating_errors():
                return {stack.name: stack.current for stack in self._workspace().list_stacks()}
        except _Truncated:
            assert self._files
            return dict.fromkeys(self._files.stacks(), False)

    def create(self, stack: str) -> None:
        """Creates the stack, unless it exists."""
        self._clearing_dead_lock(stack, lambda: self._init(stack))

    def _init(self, stack: str) -> None:
        provider = ["--secrets-provider", self.secrets_provider] if self.secrets_provider else []
        # To select the stack, Pulumi would write the backend's URL, with its password, into its home.
        self._pulumi("stack", "init", stack, "--no-select", *provider, exists_ok=True)

    def repair(self, stack: str) -> None:
        """Repairs what a full disk or a power cut has done to the files of the stack and of its add-ons."""
        if files := self._files:
            addons = (name for name in files.stacks() if self.inline_project and name.startswith(f"{stack}."))
            for each in (stack, *addons):
                self._repair(files, each)

    def _repair(self, files: Backend, stack: str) -> None:
        """Removes incomplete lock files, and replaces a truncated state by its last intact copy."""
        # A run holds a lock only once the file is complete. A run that is still writing it fails before any change.
        for lock in files.locks(stack):
            if state_files.read(lock) is None:
                lock.unlink(missing_ok=True)
        if (file := files.state(stack)) is None or not file.is_cut:
            return
        # A live run keeps trying to write its state, which is newer than any copy. So its lock stops the repair.
        if holders := [locks.Holder.of(lock) for lock in map(state_files.read, files.locks(stack)) if lock]:
            self._records.claim(holders)
            self.unlock(stack, holders)
        try:
            if not file.repair():
                raise TalostackError(
                    f"{file.path} is cut short, and there is no whole copy of it. Put your own copy in its place, or "
                    "remove it and run `talostack recover` with a backup."
                )
        except OSError as error:
            raise TalostackError(
                f"{file.path} is cut short, and cannot be repaired ({error.strerror}). Make room, and run this again."
            ) from None
        self.log(f"The state of {stack} was cut short, so its last whole copy is put back.")

    def was_repaired(self, stack: str) -> bool:
        return bool((file := self._state_file(stack)) and file.remnant.exists())

    def end_repair(self, stack: str) -> None:
        if file := self._state_file(stack):
            file.remnant.unlink(missing_ok=True)

    def snapshot(self, stack: str) -> Snapshot | None:
        """Returns the stack's state, or None if there is no such stack. Raises if the state has been moved."""
        with self._translating_errors(), contextlib.suppress(automation.StackNotFoundError):
            return Snapshot.of(self._workspace().export_stack(stack).deployment or {})
        if self.inline_project:
            moved_state.refuse_if_moved(stack, self.stacks())
        return None

    def forget(self, stack: str, *, force: bool = False) -> None:
        """Removes the stack from the backend, and deletes none of its resources."""
        file = self._state_file(stack)
        self._command(stack, "stack", "rm", "--yes", *(["--force"] if force else []))
        for path in (file.copy, file.remnant) if file else ():
            path.unlink(missing_ok=True)

    def export(self, stack: str, *, show_secrets: bool = False) -> Exported:
        return dict(json.loads(self._command(stack, "stack", "export", *(["--show-secrets"] if show_secrets else []))))

    def overwrite(self, stack: str, exported: Exported) -> None:
        """Replaces the stack's state in one write. Pulumi drops the pending operations."""
        with tempfile.NamedTemporaryFile("w", prefix="talostack-") as file:
            json.dump(exported, file)
            file.flush()
            self._command(stack, "stack", "import", "--file", file.name)

    def unprotect(self, stack: str) -> None:
        self._command(stack, "state", "unprotect", "--all", "--yes")

    def complete_creations(self, stack: str, ids: Mapping[str, str]) -> None:
        """Records pending creations as done, given their ids by URN, and drops the others. A refresh must follow."""
        if not ids:
            return
        exported = self.export(stack)
        begun = {each["resource"]["urn"]: each["resource"] for each in exported["deployment"]["pending_operations"]}
        created = [begun[urn] | {"id": id_, "outputs": begun[urn]["inputs"] | {"id": id_}} for urn, id_ in ids.items()]
        exported["deployment"]["resources"] += created
        self.overwrite(stack, exported)

    def clear_pending(self, stack: str, saved: Snapshot) -> None:
        root = next(iter((*saved.resources, *saved.pending, *saved.changing))).urn
        # For this, Pulumi reads the state before it takes the lock, which would undo the last writes of a live run.
        self.require_unlocked(stack, root)
        self.refresh(stack, [root], clear_pending_creates=True)

    def unlock(self, stack: str, only: Sequence[locks.Holder] | None = None) -> None:
        """Removes the stack's locks. In a file backend, `only` limits that to the locks of those holders."""
        if self._files:
            # Pulumi's own command needs an intact state, and removes whichever lock is there by then.
            for file in self._files.locks(stack):
                if only is None or ((lock := state_files.read(file)) and locks.Holder.of(lock) in only):
                    file.unlink(missing_ok=True)
            return
        with self._translating_errors():
            Stack.select(stack, self._workspace()).cancel()

    def _pulumi(self, *arguments: str, exists_ok: bool = False) -> str:
        """Runs the CLI once, and returns what it printed. With `exists_ok`, a stack that exists is not an error."""
        harmless = [automation.StackAlreadyExistsError] if exists_ok else []
        with self._translating_errors(), contextlib.suppress(*harmless):
            return self._process.run(list(arguments), str(self.workdir), {}).stdout
        return ""

    def _command(self, stack: str, *arguments: str) -> str:
        return self._clearing_dead_lock(stack, lambda: self._pulumi(*arguments, "--stack", stack))

    def _clearing_dead_lock(self, stack: str, attempt: Callable[[], T]) -> T:
        """Calls `attempt`. If a dead run's lock stops it, removes that lock and calls it again.

        The retry is safe, because Pulumi takes the lock before it does anything else.
        """
        try:
            return attempt()
        except locks.Held as held:
            with self.interrupts.deferred():
                self._records.claim(held.holders)
                self.unlock(stack, held.holders)
            self.log(f"The run that held the lock of {stack} is gone, so its lock is removed: {held.holders[0]}.")
        return attempt()

    def planned_creations(self, stack: str, program: Program | None) -> list[Resource]:
        """Returns the resources that an update would create, with their inputs."""
        found: list[Resource] = []

        def take(event: automation.EngineEvent) -> None:
            step = event.resource_pre_event.metadata if event.resource_pre_event else None
            if step and step.new and step.op is automation.OpType.CREATE:
                found.append(Resource(step.urn, step.type, dict(step.new.inputs or {}), {}))

        # The preview may fail on the very leak that the caller looks for. The update reports any other cause.
        with contextlib.suppress(automation.CommandError):
            Stack.select(stack, self._workspace()).preview(program=program, on_event=take)
        return found

    def preview(self, stack: str, program: Program | None, listener: Listener | None = None, **more: Any) -> Transcript:
        return self._run(Stack.preview, stack, listener, program=program, **more)

    def up(self, stack: str, program: Program | None, listener: Listener, losses: list[str], **more: Any) -> Transcript:
        """Updates the stack. It removes or wipes only the nodes, pods and volumes that `losses` names."""
        engine = self.with_variables({reporting.CONFIRMED: ",".join(losses)})
        return engine._run(Stack.up, stack, listener, program=program, show_secrets=False, **more)

    def destroy(self, stack: str, listener: Listener) -> Transcript:
        saved = self.export(stack)
        if (prepared := state.for_destroy(saved)) != saved:
            self.overwrite(stack, prepared)
        # Without the refresh, a resource that was deleted by hand would fail the destroy.
        return self._run(Stack.destroy, stack, listener, show_secrets=False, refresh=True)

    def refresh(self, stack: str, urns: list[str] | None = None, **more: Any) -> None:
        self._run(Stack.refresh, stack, None, show_secrets=False, target=urns, **more)

    def require_unlocked(self, stack: str, component: str) -> None:
        """Raises if another run holds the lock. A refresh of only a component takes the lock and changes nothing."""
        self.refresh(stack, [component])

    def _run(self, verb: Callable[..., object], stack: str, listener: Listener | None, **more: Any) -> Transcript:
        """Runs the engine. After a 429 it retries, serially if it only reads, and the last time without a refresh."""

        def run(**options: Any) -> Transcript:
            try:
                return self._run_once(verb, stack, listener, **options)
            except Unreadable:
                if verb is Stack.preview or not options.get("refresh"):
                    raise
            # Unlike a preview, the failed run has saved all that its refresh could read.
            return self._run_once(verb, stack, listener, **options | {"refresh": False})

        serially = {"parallel": 1} if verb in (Stack.preview, Stack.refresh) else {}
        for options in (more, more | serially):
            try:
                return run(**options)
            except Throttled as refusal:
                service, pause = refusal.service, refusal.pause_seconds
            self.log(f"{service} limits the rate of requests, so Pulumi runs again in {pause} s.")
            time.sleep(pause)
        if not more.get("refresh") or service == provider_errors.KEYSTONE:
            return run(**more | serially)
        transcript = run(**more | {"refresh": False})
        transcript.is_unrefreshed = True
        transcript.warnings.append(f"The refresh was skipped, because {service} limits the rate of requests.")
        return transcript

    def _run_once(self, verb: Callable[..., object], stack: str, listener: Listener | None, **more: Any) -> Transcript:
        transcript, self._process.engine_runs = Transcript(self.tidy, listener or (lambda _: None)), False

        def take(event: automation.EngineEvent) -> None:
            if event.prelude_event or event.summary_event:
                self._process.engine_runs = bool(event.prelude_event)
            # An exception here would end the stream of events, which a closed terminal or pipe must not do.
            with contextlib.suppress(OSError):
                transcript.take(event)

        def attempt() -> None:
            file = None if verb is Stack.preview else self._state_file(stack)
            with self.interrupts.deferred(), tempfile.NamedTemporaryFile(prefix="talostack-") as failures:
                workspace = self._workspace({reporting.FAILURES: failures.name})
                try:
                    with file.keeping_a_copy() if file else contextlib.nullcontext():
                        verb(Stack.select(stack, workspace), on_event=take, color="never", **more)
                except automation.CommandError as error:
                    transcript.failure = reporting.recorded_failure(Path(failures.name))
                    raise self._translated(error, transcript, verb is Stack.up) from None

        self._clearing_dead_lock(stack, attempt)
        return transcript

    def tidy(self, message: str) -> str:
        """Returns an engine's message as the command shows it: without colours or secrets, and with our commands."""
        message = re.sub(r"<\{%.*?%\}>|\x1b\[[0-9;]*m", "", message).strip()
        if message.removeprefix("warning: ").startswith(_PENDING):
            return ""
        if self.inline_project:
            message = re.sub(r"`pulumi up( --refresh)?`", "`talostack converge`", message)
        return scrub(message, self.secrets)

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except automation.CommandError as error:
            raise self._translated(error, Transcript(self.tidy), is_update=False) from None

    def _translated(self, error: automation.CommandError, transcript: Transcript, is_update: bool) -> TalostackError:
        """Returns our error for a failed run of the CLI."""
        stderr = self.tidy(str(error).rpartition("\n stderr: ")[2]).removeprefix("error: ")
        if isinstance(error, automation.ConcurrentUpdateError):
            return locks.Held(locks.holders_in(stderr))
        if "passphrase" in stderr:
            where = "state.passphrase in secrets.yaml, or " if self.inline_project else ""
            cause = "is not the one that the state was created with" if "incorrect" in stderr else "is missing"
            return BadInput(f"The passphrase {cause}. Set {where}PULUMI_CONFIG_PASSPHRASE.")
        if self._is_truncated(stderr) and not transcript.errors:
            fix = "`talostack converge`" if self.inline_project else "`talostack sweep`"
            return _Truncated(
                f"The state's file is cut short, as a full disk leaves it. Make room, and run {fix}, which puts its "
                "last whole copy back."
            )
        errors = transcript.errors or [*transcript.noise, stderr]
        text = "\n".join(filter(None, errors)) or "Pulumi failed, and gave no reason."
        if known := provider_errors.recognise(text, has_changes=bool(transcript.changes), is_update=is_update):
            return known
        if transcript.failure is None:
            return PulumiError(text)
        # The engine has printed the same message, wrapped in its own text.
        message = self.tidy(str(transcript.failure))
        others = [each for each in transcript.errors if message.partition("\n")[0] not in each]
        return type(transcript.failure)("\n".join([message, *others]))

    def _is_truncated(self, stderr: str) -> bool:
        if not (self._files and re.search(r"unexpected end of JSON input|EOF|invalid character", stderr)):
            return False
        return any(map(self._files.is_damaged, self._files.stacks()))
