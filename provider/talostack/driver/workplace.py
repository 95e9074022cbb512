"""The current folder: one with a cluster.yaml, or a Pulumi program of the user's own."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from talostack.clients import pulumi_install
from talostack.config.redact import is_distinctive
from talostack.driver import settings
from talostack.driver.deployed import Deployed
from talostack.driver.engine import Engine
from talostack.driver.failures import BadInput
from talostack.driver.files import CLUSTER_FILE, SECRETS_FILE, Files
from talostack.driver.scaffold import LOCAL_STATE, PROJECT_FILES
from talostack.errors import TalostackError
from talostack.policy.state_moves import original


@dataclass(frozen=True)
class Choice:
    """Within a Pulumi program's folder."""

    stack: str | None = None
    cluster: str | None = None


@dataclass(frozen=True, repr=False)
class Workplace:
    engine: Engine
    stack: str
    files: Files | None = None
    cluster: str | None = None

    def own_files(self, instead: str) -> Files:
        if self.files is None:
            raise BadInput(f"This folder has a Pulumi program and no {CLUSTER_FILE}. {instead}.")
        return self.files

    def find(self) -> Deployed | None:
        return Deployed.find(self.engine.snapshot(self.stack), self.cluster)

    def deployed(self) -> Deployed:
        if found := self.find():
            return found
        if self.files:
            raise TalostackError(f"The state has no cluster {self.stack}. `talostack converge` makes it.")
        raise TalostackError(f"The stack {self.stack} has no TalosCluster.")

    def addon_stack(self, addon: str) -> str:
        return f"{self.stack}.{addon}"

    def addons_made(self) -> list[str]:
        """In the order in which they run. Those that are no longer installed come last."""
        if self.files is None:
            return []
        prefix = self.addon_stack("")
        made = {name.removeprefix(prefix) for name in self.engine.stacks() if name.startswith(prefix)}
        return [name for name in dict.fromkeys([*self.files.installed.addons, *sorted(made)]) if name in made]

    def cloud_variables(self, deployed: Deployed | None = None) -> dict[str, str]:
        if self.files:
            return settings.cloud_variables(self.files.settings.cloud)
        found = deployed or self.find()
        return settings.provider_variables(found.cloud_provider.inputs if found and found.cloud_provider else {})

    def require_credential(self) -> dict[str, str]:
        """Without one, the OpenStack provider ends the run in words of its own."""
        variables = self.cloud_variables()
        if not variables.keys() & {"OS_CLOUD", "OS_AUTH_URL"}:
            raise BadInput(f"There is no cloud credential. Fill in `cloud` in {SECRETS_FILE}, or set OS_CLOUD.")
        return variables

    def refuse_a_new_name(self) -> None:
        """Before a cluster is made. Local state serves one, so another name there would be left running, unseen."""
        if self.engine.environment["PULUMI_BACKEND_URL"] == _local_backend():
            for other in {original(name).partition(".")[0] for name in self.engine.stacks()} - {self.stack}:
                raise BadInput(
                    f"name: this folder's state holds the cluster {other}. Put that back, or destroy it first."
                )


@contextlib.contextmanager
def opened(choice: Choice, say: Callable[[str], None], *, repairs: bool = False) -> Iterator[Workplace]:
    """`repairs` is for a command that changes the state."""
    with _opened(choice, say) as place:
        if repairs:
            place.engine.repair(place.stack)
        yield place


@contextlib.contextmanager
def _opened(choice: Choice, say: Callable[[str], None]) -> Iterator[Workplace]:
    if Path(CLUSTER_FILE).exists() and not choice.stack:
        files = Files.read(Path(CLUSTER_FILE))
        name, environment = files.name, _environment(files)
        for warning in files.warnings:
            say(f"warning: {warning}")
        provider = files.settings.state.secrets_provider or ("passphrase" if files.settings.state.passphrase else None)
        engine = _engine(environment, files.secret_values, say)
        with replace(engine, secrets_provider=provider).with_own_project() as own:
            yield Workplace(own, name, files, choice.cluster)
    elif any(Path(name).exists() for name in PROJECT_FILES):
        engine = _engine(dict(os.environ), [], say)
        yield Workplace(engine, choice.stack or _only_stack(engine), None, choice.cluster)
    elif choice.stack:
        raise BadInput(f"--stack: {Path.cwd()} has no Pulumi.yaml. With a {CLUSTER_FILE}, leave it out.")
    else:
        raise BadInput(f"{Path.cwd()} has no {CLUSTER_FILE} and no Pulumi.yaml. Run `talostack init`, or give -C DIR.")


def _engine(environment: dict[str, str], secrets: list[str], say: Callable[[str], None]) -> Engine:
    # A short one, such as the lab's, would blot out ordinary words.
    ambient = [value for name in settings.SECRET_VARIABLES if is_distinctive(value := environment.get(name, ""))]
    return Engine(pulumi_install.find(say), Path.cwd(), environment, [*secrets, *ambient], say=say)


def _only_stack(engine: Engine) -> str:
    stacks = engine.stacks()
    candidates = [name for name, selected in stacks.items() if selected] or list(stacks)
    if len(candidates) != 1:
        raise BadInput(f"No stack is selected. Give --stack, with one of: {', '.join(stacks) or '(there is none)'}.")
    return candidates[0]


def _local_backend() -> str:
    return LOCAL_STATE.absolute().as_uri()


def _environment(files: Files) -> dict[str, str]:
    state = files.settings.state
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OS_")}
    environment |= settings.cloud_variables(files.settings.cloud)
    # State that is here outranks a variable that was set for some other project.
    has_local_state = any(LOCAL_STATE.glob(".pulumi/stacks/*/*.json"))
    backend = state.backend or (None if has_local_state else os.environ.get("PULUMI_BACKEND_URL"))
    if not backend:
        LOCAL_STATE.mkdir(mode=0o700, parents=True, exist_ok=True)
    environment["PULUMI_BACKEND_URL"] = settings.absolute_backend(backend) if backend else _local_backend()
    if state.passphrase:
        environment["PULUMI_CONFIG_PASSPHRASE"] = state.passphrase
    elif not (backend or state.secrets_provider or any(name.startswith("PULUMI_CONFIG_PASS") for name in environment)):
        raise BadInput(f"state.passphrase: it is missing. Restore {SECRETS_FILE}, or for a new cluster choose one.")
    return environment
