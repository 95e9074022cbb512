"""A project: one stack of a folder that has a cluster.yaml, or a Pulumi program of the user's own."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from talostack.clients import install, state_files
from talostack.errors import BadInput, TalostackError
from talostack.project import moved_state, settings
from talostack.project.deployed import Deployed
from talostack.project.engine import PROJECT, Engine
from talostack.project.files import CLUSTER_FILE, LOCAL_STATE, SECRETS_FILE, Files, has_program
from talostack.project.interrupts import Interrupts

# Holds the name of the last cluster that was converged from the folder.
_LAST_NAME = LOCAL_STATE.with_name("name")


class NoCluster(TalostackError):
    """The state has no cluster."""


@dataclass(frozen=True, repr=False)
class ProjectOptions:
    """What a project takes from its caller, in place of the process's directory, variables, streams and signals."""

    folder: Path
    environment: Mapping[str, str]
    stack: str | None = None
    """Which stack, in a Pulumi program's folder."""
    cluster: str | None = None
    """Which cluster, in a stack that has several."""
    log: Callable[[str], None] = lambda _: None
    """Receives progress messages and warnings."""
    interrupts: Interrupts = field(default_factory=Interrupts)


@dataclass(frozen=True, repr=False)
class Project:
    engine: Engine
    stack: str
    files: Files | None = None
    """None if the folder has a Pulumi program."""
    cluster: str | None = None

    def log(self, message: str) -> None:
        self.engine.log(message)

    def require_files(self, instead: str) -> Files:
        """Returns the files. `instead` tells the user of a Pulumi program what to do."""
        if self.files is None:
            raise BadInput(f"This folder has a Pulumi program and no {CLUSTER_FILE}. {instead}.")
        return self.files

    def find(self) -> Deployed | None:
        return Deployed.find(self.engine.snapshot(self.stack), self.cluster)

    def deployed(self) -> Deployed:
        if found := self.find():
            return found
        if self.files:
            raise NoCluster(f"The state has no cluster {self.stack}. `talostack converge` creates it.")
        raise NoCluster(f"The stack {self.stack} has no TalosCluster.")

    def require_unlocked(self, deployed: Deployed) -> None:
        """Raises if another run holds the stack's lock."""
        self.engine.require_unlocked(self.stack, deployed.component.urn)

    def pulumi_project(self) -> str:
        return PROJECT if self.files else str(state_files.project_in([self.engine.folder])["name"])

    def addon_stack(self, addon: str) -> str:
        return f"{self.stack}.{addon}"

    def deployed_addons(self) -> list[str]:
        """Returns the add-ons that have a stack, in the order in which they run. Uninstalled ones come last."""
        if self.files is None:
            return []
        prefix = self.addon_stack("")
        found = {name.removeprefix(prefix) for name in self.engine.stacks() if name.startswith(prefix)}
        return [name for name in dict.fromkeys([*self.files.addons, *sorted(found)]) if name in found]

    def record_name(self) -> None:
        with contextlib.suppress(OSError):  # A runner's checkout may be read-only.
            (file := self.engine.folder / _LAST_NAME).parent.mkdir(exist_ok=True)
            file.write_text(self.stack)

    def earlier_name(self) -> str | None:
        """Returns another cluster that this folder created, if the backend still has it."""
        file = self.engine.folder / _LAST_NAME
        last = file.read_text().strip() if file.exists() else self.stack
        return last if last != self.stack and last in self.engine.stacks() else self._other_local_cluster()

    def refuse_renaming(self) -> None:
        """Raises before a cluster is created if the folder has one of another name, which would be left running."""
        if other := self._other_local_cluster():
            raise BadInput(f"name: this folder's state holds the cluster {other}. Put that back, or destroy it first.")
        if last := self.earlier_name():
            fix = f"Put that back, or remove {self.engine.folder / _LAST_NAME}"
            raise BadInput(f"name: this folder created the cluster {last}. {fix}.")

    def _other_local_cluster(self) -> str | None:
        if self.engine.environment["PULUMI_BACKEND_URL"] != _local_backend(self.engine.folder):
            return None
        clusters = {moved_state.original(name).partition(".")[0] for name in self.engine.stacks()}
        return min(clusters - {self.stack}, default=None)


@contextlib.contextmanager
def opened(options: ProjectOptions, read: Callable[[Path], Files] = Files.read) -> Iterator[Project]:
    """Yields the project. `read` reads a cluster.yaml, and knows the installed add-ons."""
    folder = options.folder
    if (folder / CLUSTER_FILE).exists() and not options.stack:
        files = read(folder / CLUSTER_FILE)
        name, state = files.name, files.settings.state
        environment = _environment(files, options.environment)
        for warning in files.warnings:
            options.log(f"warning: {warning}")
        provider = state.secrets_provider or ("passphrase" if state.passphrase else None)
        engine = replace(_engine(options, environment, files.secret_values), secrets_provider=provider)
        with engine.with_inline_project() as inline:
            yield Project(inline, name, files, options.cluster)
    elif has_program(folder):
        engine = _engine(options, dict(options.environment), [])
        yield Project(engine, options.stack or _only_stack(engine), None, options.cluster)
    elif options.stack:
        raise BadInput(f"--stack: {folder.absolute()} has no Pulumi.yaml. With a {CLUSTER_FILE}, leave it out.")
    else:
        fix = "Run `talostack init`, or give -C DIR"
        raise BadInput(f"{folder.absolute()} has no {CLUSTER_FILE} and no Pulumi.yaml. {fix}.")


def _engine(options: ProjectOptions, environment: dict[str, str], secrets: list[str]) -> Engine:
    backend = state_files.backend_url(environment, state_files.project_in([options.folder]))
    pulumi = install.find_pulumi(options.log, backend, environment)
    hidden = [*secrets, *settings.secrets_in(environment)]
    return Engine(pulumi, options.folder, environment, hidden, log=options.log, interrupts=options.interrupts)


def _only_stack(engine: Engine) -> str:
    stacks = engine.stacks()
    candidates = [name for name, selected in stacks.items() if selected] or list(stacks)
    if len(candidates) != 1:
        raise BadInput(f"No stack is selected. Give --stack, with one of: {', '.join(stacks) or '(there is none)'}.")
    return candidates[0]


def _local_backend(folder: Path) -> str:
    return (folder / LOCAL_STATE).absolute().as_uri()


def _environment(files: Files, given: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables for Pulumi: the given ones, with the backend and the credential that the files name."""
    state, folder = files.settings.state, files.path.parent
    environment = {name: value for name, value in given.items() if not name.startswith("OS_")}
    environment |= settings.cloud_variables(files.settings.cloud, given, folder)
    # Local state wins over the variable, which may have been set for some other project.
    has_local_state = any((folder / LOCAL_STATE).glob(".pulumi/stacks/*/*.json"))
    backend = state.backend or (None if has_local_state else given.get("PULUMI_BACKEND_URL"))
    if not backend:
        (folder / LOCAL_STATE).mkdir(mode=0o700, parents=True, exist_ok=True)
    environment["PULUMI_BACKEND_URL"] = settings.absolute_backend(backend or _local_backend(folder), folder)
    if state.passphrase:
        environment["PULUMI_CONFIG_PASSPHRASE"] = state.passphrase
    elif not (backend or state.secrets_provider or any(name.startswith("PULUMI_CONFIG_PASS") for name in environment)):
        raise BadInput(f"state.passphrase: it is missing. Restore {SECRETS_FILE}, or for a new cluster choose one.")
    return environment
