"""What a machine source can add to the `talostack` command. `table.commands()` has one entry per source."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from talostack.errors import TalostackError
from talostack.plan.observed import ObservedCluster
from talostack.plan.power import MachineState
from talostack.project.deployed import Deployed
from talostack.project.folder import Project
from talostack.project.reporter import StackResult
from talostack.project.stacks import Run
from talostack.project.state import Snapshot

Attempt = Callable[[Run, Snapshot | None], None]
"""Plans or updates the cluster's stack, given its saved state."""


@dataclass(frozen=True)
class Link:
    """The result of one of `talostack doctor`'s checks."""

    name: str
    ok: bool
    detail: str

    @classmethod
    def of(cls, name: str, check: Callable[[], str]) -> "Link":
        try:
            return cls(name, True, check())
        except TalostackError as error:
            return cls(name, False, str(error))


@dataclass(frozen=True, repr=False)
class Teardown:
    """What a source does around the engine's destroy of the cluster's stack."""

    staying: Sequence[str] = ()
    """What the destroy leaves behind, for the confirmation."""
    deletes_first: bool = False
    """Whether `before` deletes resources that the state lacks."""
    accepts_old_state: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)
    before: Callable[[], None] = lambda: None
    after: Callable[[], None] = lambda: None


class PowerControl(Protocol):
    """Controls a source's machines, by their ids. An order returns once it is accepted, and raises if it is not."""

    @property
    def source(self) -> str: ...

    def machine(self, node: str) -> str | None:
        """Returns the machine that the state has for the node."""

    def read(self, machine: str) -> MachineState: ...

    def reboot(self, machine: str) -> None:
        """Cuts the power, and turns it on again."""

    def stop(self, machine: str) -> None: ...


@dataclass(frozen=True, repr=False)
class SourceCommands:
    """Each function is called for every project, and does nothing if the project does not use the source."""

    signs_of_cluster: Callable[[Project], Iterable[str]]
    """Yields evidence that a cluster exists although the state lacks it. Raises if it cannot tell."""
    require_credential: Callable[[Project], None] = lambda *_: None
    """Raises if the files declare machines of the source, and give no credential for it."""
    require_reachable: Callable[[Project, Deployed | None], None] = lambda *_: None
    """Raises if the source's API is unreachable, which a provider's retries would hide for a long time."""
    require_same_account: Callable[[Project, Deployed], None] = lambda *_: None
    """Raises unless the credential signs in to the account that has the component's resources."""
    refuse_other_account: Callable[[Project, Snapshot | None], None] = lambda *_: None
    """Raises if a credential signs in to another account than that of any cluster or pool in the stack."""
    update: Callable[[Project, StackResult, Attempt, Run, Snapshot | None], None] = (
        lambda _project, _result, attempt, run, saved: attempt(run, saved)
    )
    """Calls the attempt, with any repairs that it needs first, and any retries."""
    await_deletion: Callable[[Project, Collection[str]], None] = lambda *_: None
    """Waits until the machines with these ids are gone."""
    plan_destroy: Callable[[Project, Run, Deployed, StackResult, bool], Teardown] = lambda *_: Teardown()
    """Adds its own deletions to the result. The flag says whether Kubernetes's load balancers go too."""
    stopped_nodes: Callable[[Project, Deployed], Iterable[str]] = lambda *_: ()
    """Returns the nodes whose machines are known not to run."""
    power: Callable[[Project, Deployed], PowerControl | None] = lambda *_: None
    """Returns None if the source cannot switch its machines. It signs in only when it is first used."""
    exposed_keys: Callable[[Deployed], str | None] = lambda _: None
    """Returns a message if the source keeps a readable copy of the CAs' keys."""
    duplicate_machines: Callable[[Project, Deployed], Iterable[str]] = lambda *_: ()
    """Returns a message for each machine that the state lacks, and that has the name of a node."""
    account: Callable[[Project, Deployed, ObservedCluster | None], dict[str, Any] | None] = lambda *_: None
    """Returns the `cloud` section of `talostack status`."""
    examine: Callable[[Project, Deployed | None], Iterable[object]] = lambda *_: ()
    """Yields Links for `talostack doctor`, and any facts that the command shows after them."""
