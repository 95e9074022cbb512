"""Whole stacks in one backend: out, in and renamed. No program runs, and no secret is written in clear."""

import contextlib
import dataclasses
import json
import tempfile
from dataclasses import dataclass
from typing import Any

from pulumi import automation

from talostack import messages
from talostack.clients import pulumi_install, state_files
from talostack.project import locks, settings
from talostack.project.engine import Engine
from talostack.project.failures import BadInput


@dataclass(frozen=True)
class Export:
    text: str = dataclasses.field(repr=False)

    @property
    def deployment(self) -> dict[str, Any]:
        return json.loads(self.text).get("deployment") or {}

    @property
    def resources(self) -> list[dict[str, Any]]:
        return self.deployment.get("resources") or []


@dataclass(frozen=True, repr=False)
class Store(Engine):
    @classmethod
    def of(cls, engine: Engine, url: str | None = None) -> "Store":
        """In the engine's backend, or in another."""
        store = cls(**{each.name: getattr(engine, each.name) for each in dataclasses.fields(engine) if each.init})
        if url is None:
            return store
        environment = {**engine.environment, "PULUMI_BACKEND_URL": settings.absolute_backend(url)}
        secrets = [*engine.secrets, *settings.backend_secrets(url)]
        pulumi = engine.pulumi if pulumi_install.suits(engine.pulumi[1], url) else pulumi_install.find(engine.say, url)
        return dataclasses.replace(store, pulumi=pulumi, environment=environment, secrets=secrets)

    @property
    def where(self) -> str:
        return messages.without_credentials(self.environment["PULUMI_BACKEND_URL"])

    @property
    def is_hosted(self) -> bool:
        return self.environment["PULUMI_BACKEND_URL"].startswith(("https://", "http://"))

    def names(self) -> list[str]:
        if self._files and not self._files.folder.is_dir():
            raise BadInput(f"{self._files.folder} is no folder. Make or mount it first. Nothing was changed.")
        # Pulumi would set the folder up.
        return [] if self._files and not (self._files.folder / ".pulumi").exists() else list(self.stacks())

    def read(self, stack: str, prefix: str = "", *, in_clear: bool = False) -> Export:
        """One that has a prefix comes out as it was without it."""
        text = self._pulumi("export", "--stack", prefix + stack, *["--show-secrets"] * in_clear)
        return Export(text.replace(prefix + stack, stack))

    def put(self, stack: str, export: Export) -> None:
        self._init(stack)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=self.project) as file:
            file.write(export.text)
            file.flush()
            self._pulumi("import", "--stack", stack, "--file", file.name)
        self.end_repair(stack)

    def flush(self, stack: str) -> None:
        if state := self._state(stack):
            state.keep()

    def rename(self, stack: str, name: str) -> None:
        """Under the stack's lock."""
        state = self._state(stack)
        self._past_a_dead_lock(stack, lambda: self._pulumi("rename", "--stack", stack, name))
        self.flush(name)
        if state:
            state.copy.unlink(missing_ok=True)

    def require_idle(self, stack: str, *, clears: bool) -> None:
        """It makes a stack that is not there. `clears` lets the lock of a run that is gone be removed."""
        if self.is_hosted:
            listed = json.loads(self._pulumi("ls", "--json"))
            if any(each["name"] == stack and each.get("updateInProgress") for each in listed):
                raise locks.Held([])
        elif clears:
            self._past_a_dead_lock(stack, lambda: self._init(stack))
        else:
            self._init(stack)

    def unlock_if_any(self, stack: str) -> None:
        """Pulumi unlocks only a stack that exists, and Pulumi Cloud only one that is being updated."""
        if self._files or stack in self.names():
            try:
                self.require_idle(stack, clears=False)
            except locks.Held:
                self.unlock(stack)

    def _init(self, stack: str) -> None:
        """Pulumi takes the lock before it finds that the stack exists."""
        provider = ["--secrets-provider", self.secrets_provider] if self.secrets_provider else []
        self._pulumi("init", stack, "--no-select", *provider)

    def _pulumi(self, *arguments: str) -> str:
        # A rename selects the stack, which writes the backend's URL with its password into Pulumi's home.
        logins = self.environment.get("PULUMI_CREDENTIALS_PATH") or state_files.pulumi_home(self.environment).absolute()
        home = {"PULUMI_HOME": str(self.project / "home"), "PULUMI_CREDENTIALS_PATH": str(logins)}
        with self._explained(), contextlib.suppress(automation.StackAlreadyExistsError):
            return self._process.run(["stack", *arguments], str(self.project), home).stdout
        return ""
