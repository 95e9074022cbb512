"""The current folder: one with a cluster.yaml, or a Pulumi program of the user's own."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from talostack.clients import pulumi_install, state_files
from talostack.errors import TalostackError
from talostack.machineconfig.redact import is_distinctive
from talostack.operations.scaffold import LOCAL_STATE, PROJECT_FILES
from talostack.plan.state_moves import original
from talostack.project import settings
from talostack.project.deployed import Deployed
from talostack.project.engine import Engine
from talostack.project.failures import BadInput
from talostack.project.files import CLUSTER_FILE, SECRETS_FILE, Files
from talostack.project.snapshot import Snapshot
from talostack.sources.openstack.rules.project import Pin, pinned
from talostack.spec.tokens import POOL_TYPE

LAST_NAME = Path(".talostack/name")
_CREDENTIAL = {"OS_CLOUD", "OS_AUTH_URL"}


@dataclass(frozen=True)
class Choice:
    """Within a Pulumi program's folder."""

    stack: str | None = None
    cluster: str | None = None


@dataclass(frozen=True, repr=False)
class Project:
    engine: Engine
    stack: str
    files: Files | None = None
    cluster: str | None = None
    pool: str | None = None
    """A WorkerPool, whose provider then signs in."""

    def own_files(self, instead: str) -> Files:
        if self.files is None:
            raise BadInput(f"This folder has a Pulumi program and no {CLUSTER_FILE}. {instead}.")
        return self.files

    def find(self) -> Deployed | None:
        return Deployed.find(self.engine.snapshot(self.stack), self.cluster)

    def deployed(self) -> Deployed:
        if found := self.find():
            return found
        from talostack.operations import missing_state  # It builds on this module.

        missing_state.require_no_cluster(self)
        if self.files:
            raise TalostackError(f"The state has no cluster {self.stack}. `talostack converge` makes it.")
        raise TalostackError(f"The stack {self.stack} has no TalosCluster.")

    def on_cloud(self, saved: Snapshot | None) -> Deployed | None:
        """The component that the cloud credential is for."""
        pools = [each for each in pools_in(saved) if self.pool in (None, each.name)]
        return (None if self.pool else Deployed.find(saved, self.cluster)) or next(iter(pools), None)

    def program_name(self) -> str:
        return str(state_files.project_in([self.engine.project])["name"])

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
        found = deployed or self.on_cloud(self.engine.snapshot(self.stack))
        return settings.provider_variables(_provider_settings(found) if found else {})

    def has_credential(self) -> bool:
        return bool(self.cloud_variables().keys() & _CREDENTIAL)

    def require_credential(self) -> dict[str, str]:
        """Without one, the OpenStack provider ends the run in words of its own."""
        variables = self.cloud_variables()
        if not variables.keys() & _CREDENTIAL:
            raise BadInput(f"There is no cloud credential. Fill in `cloud` in {SECRETS_FILE}, or set OS_CLOUD.")
        return variables

    def _local_clusters(self) -> list[str]:
        is_local = self.engine.environment["PULUMI_BACKEND_URL"] == _local_backend()
        return (
            sorted({original(name).partition(".")[0] for name in self.engine.stacks()} - {self.stack})
            if is_local
            else []
        )

    def refuse_a_new_name(self) -> None:
        """Before a cluster is made. Local state serves one, so another name there would be left running, unseen."""
        for other in self._local_clusters():
            raise BadInput(f"name: this folder's state holds the cluster {other}. Put that back, or destroy it first.")

    def earlier_name(self) -> str | None:
        """That of a cluster which this folder made, and which the backend still has."""
        last = LAST_NAME.read_text().strip() if LAST_NAME.exists() else self.stack
        return last if last != self.stack and last in self.engine.stacks() else next(iter(self._local_clusters()), None)


def pools_in(saved: Snapshot | None) -> list[Deployed]:
    """The WorkerPools that are on OpenStack."""
    return [each for each in Deployed.every(saved, POOL_TYPE) if each.cloud_provider or pin_of(each)]


def pin_of(deployed: Deployed) -> Pin | None:
    return pinned(deployed.cluster_name, ((each.name, each.type, each.outputs) for each in deployed.children))


def _provider_settings(deployed: Deployed) -> dict[str, Any]:
    """Once a refresh has dropped its resources, only a stack with one provider tells which was theirs."""
    every = [each for each in deployed.snapshot.resources if each.type == "pulumi:providers:openstack"]
    provider = deployed.cloud_provider or (every[0] if len(every) == 1 else None)
    return provider.inputs if provider else {}


@contextlib.contextmanager
def opened(choice: Choice, say: Callable[[str], None], *, repairs: bool = False) -> Iterator[Project]:
    """`repairs` is for a command that changes the state."""
    with _opened(choice, say) as place:
        if repairs:
            place.engine.repair(place.stack)
        yield place


@contextlib.contextmanager
def _opened(choice: Choice, say: Callable[[str], None]) -> Iterator[Project]:
    if Path(CLUSTER_FILE).exists() and not choice.stack:
        files = Files.read(Path(CLUSTER_FILE))
        name, environment = files.name, _environment(files)
        for warning in files.warnings:
            say(f"warning: {warning}")
        provider = files.settings.state.secrets_provider or ("passphrase" if files.settings.state.passphrase else None)
        engine = _engine(environment, files.secret_values, say)
        with replace(engine, secrets_provider=provider).with_own_project() as own:
            yield Project(own, name, files, choice.cluster)
    elif any(Path(name).exists() for name in PROJECT_FILES):
        engine = _engine(dict(os.environ), [], say)
        yield Project(engine, choice.stack or _only_stack(engine), None, choice.cluster)
    elif choice.stack:
        raise BadInput(f"--stack: {Path.cwd()} has no Pulumi.yaml. With a {CLUSTER_FILE}, leave it out.")
    else:
        raise BadInput(f"{Path.cwd()} has no {CLUSTER_FILE} and no Pulumi.yaml. Run `talostack init`, or give -C DIR.")


def _engine(environment: dict[str, str], secrets: list[str], say: Callable[[str], None]) -> Engine:
    # A short one, such as the lab's, would blot out ordinary words.
    ambient = [value for name in settings.SECRET_VARIABLES if is_distinctive(value := environment.get(name, ""))]
    backend = state_files.backend_url(environment, state_files.project_in([Path.cwd()]))
    return Engine(pulumi_install.find(say, backend), Path.cwd(), environment, [*secrets, *ambient], say=say)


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
