"""A project: one stack of a folder that has a cluster.yaml, or a Pulumi program of the user's own."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from talostack.clients import state_files
from talostack.errors import BadInput, TalostackError
from talostack.nodes import planned_files
from talostack.project import moved_state
from talostack.project.deployed import Deployed
from talostack.project.engine import PROJECT, Engine
from talostack.project.files import CLUSTER_FILE, LOCAL_STATE, Files, has_program, paths
from talostack.project.interrupts import Interrupts
from talostack.spec.documents import dig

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

    @property
    def has_cluster_file(self) -> bool:
        return (self.folder / CLUSTER_FILE).exists() and not self.stack

    def digests(self) -> planned_files.Digests:
        """Returns the digests of what a run would now plan from, without opening the project."""
        if has_program(self.folder) and not self.has_cluster_file:
            return _program_digests(self.folder)
        return {path: planned_files.read(path) for path in paths(self.folder / CLUSTER_FILE)}


def _program_digests(folder: Path) -> planned_files.Digests:
    """Returns the digest of the folder, and of those outside it where Pulumi.yaml puts the code or the config."""
    try:
        settings = state_files.project_in([folder])
    except (OSError, BadInput):
        settings = None
    named = (folder / each for key in ("main", "stackConfigDir") if isinstance(each := dig(settings, key), str))
    outside = (each for each in named if each.is_dir() and not each.resolve().is_relative_to(folder.resolve()))
    return {str(each): planned_files.read(str(each)) for each in map(Path.absolute, (folder, *outside))}


@dataclass(frozen=True, repr=False)
class Project:
    engine: Engine
    stack: str
    files: Files | None = None
    """None if the folder has a Pulumi program."""
    cluster: str | None = None
    _digests: dict[str, str | None] = field(default_factory=dict)

    def log(self, message: str) -> None:
        self.engine.log(message)

    @property
    def digests(self) -> planned_files.Digests:
        """The digests of what this project plans from. A program's are those of the first call, in a copy too."""
        if not (self.files or self._digests):
            self._digests.update(_program_digests(self.engine.folder))
        return self.files.digests if self.files else self._digests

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
        if self.engine.environment["PULUMI_BACKEND_URL"] != (self.engine.folder / LOCAL_STATE).absolute().as_uri():
            return None
        clusters = {moved_state.original(name).partition(".")[0] for name in self.engine.stacks()}
        return min(clusters - {self.stack}, default=None)
