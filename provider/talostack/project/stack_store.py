"""Copies and renames whole stacks, for `talostack move-state`. No program runs, and no secret is written in clear."""

import dataclasses
import json
from dataclasses import dataclass

from talostack import messages
from talostack.clients import install, state_files
from talostack.errors import BadInput
from talostack.project import locks, settings
from talostack.project.engine import Engine
from talostack.project.state import Exported


@dataclass(frozen=True, repr=False)
class Store(Engine):
    @classmethod
    def of(cls, engine: Engine, url: str | None = None) -> "Store":
        """Returns the store of the engine's backend, or of the one at `url`."""
        store = cls(**{each.name: getattr(engine, each.name) for each in dataclasses.fields(engine)})
        if url is None:
            return store
        environment = {**engine.environment, "PULUMI_BACKEND_URL": settings.absolute_backend(url, engine.folder)}
        secrets = [*engine.secrets, *settings.backend_secrets(url)]
        suits = install.pulumi_suits(engine.pulumi[1], url, environment)
        pulumi = engine.pulumi if suits else install.find_pulumi(engine.log, url, environment)
        return dataclasses.replace(store, pulumi=pulumi, environment=environment, secrets=secrets)

    @property
    def where(self) -> str:
        return messages.without_credentials(self.environment["PULUMI_BACKEND_URL"])

    @property
    def is_hosted(self) -> bool:
        return self.environment["PULUMI_BACKEND_URL"].startswith(("https://", "http://"))

    def names(self) -> list[str]:
        if self._files and not self._files.folder.is_dir():
            raise BadInput(f"{self._files.folder} is not a folder. Create or mount it first. Nothing was changed.")
        # Asked for the stacks of an empty folder, Pulumi would write its own files there.
        return [] if self._files and not (self._files.folder / ".pulumi").exists() else list(self.stacks())

    def read(self, stack: str, prefix: str = "", *, show_secrets: bool = False) -> Exported:
        """Exports the stack `prefix + stack`, with the URNs that it had before it got the prefix."""
        text = json.dumps(self.export(prefix + stack, show_secrets=show_secrets))
        return dict(json.loads(text.replace(prefix + stack, stack)))

    def put(self, stack: str, exported: Exported) -> None:
        self._init(stack)
        self.overwrite(stack, exported)
        self.end_repair(stack)

    def flush(self, stack: str) -> None:
        """Forces a file backend's copy of the stack onto the disk."""
        if file := self._state_file(stack):
            file.keep()

    def rename(self, stack: str, name: str) -> None:
        """Renames the stack. Pulumi holds its lock meanwhile."""
        # A rename selects the stack, which writes the backend's URL, with its password, into Pulumi's home.
        logins = self.environment.get("PULUMI_CREDENTIALS_PATH") or state_files.pulumi_home(self.environment).absolute()
        home = {"PULUMI_HOME": str(self.workdir / "home"), "PULUMI_CREDENTIALS_PATH": str(logins)}
        file, run = self._state_file(stack), self.with_variables(home)._pulumi
        self._clearing_dead_lock(stack, lambda: run("stack", "rename", "--stack", stack, name, exists_ok=True))
        self.flush(name)
        if file:
            file.copy.unlink(missing_ok=True)

    def require_idle(self, stack: str, *, clear_dead_lock: bool) -> None:
        """Raises if a run holds the stack's lock. Outside Pulumi Cloud, this creates the stack if it is missing."""
        if self.is_hosted:
            listed = json.loads(self._pulumi("stack", "ls", "--json"))
            if any(each["name"] == stack and each.get("updateInProgress") for each in listed):
                raise locks.Held([])
        elif clear_dead_lock:
            self.create(stack)
        else:
            # Pulumi takes the lock before it finds that the stack exists.
            self._init(stack)

    def unlock_if_locked(self, stack: str) -> None:
        """Unlocks the stack. Pulumi would fail on a missing stack, and Pulumi Cloud on one that is not locked."""
        if self._files or stack in self.names():
            try:
                self.require_idle(stack, clear_dead_lock=False)
            except locks.Held:
                self.unlock(stack)
