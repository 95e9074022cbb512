"""Drains a node, then resizes its server or detaches its volumes.

The OpenStack provider is asked for neither. It replaces a server whose flavor has been deleted, and the engine would
detach every node's volumes at once, after all steps have ended.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from talostack.clients.http import HttpError
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.nodes import health, maintenance, planned_files, restart
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.rules.servers import RUNNING, STOPPED, UNCONFIRMED, Flavor, NovaServer

# Seconds. A resize copies the disk to another host.
_TIMEOUT = 1800


@dataclass(frozen=True, repr=False)
class ServerChange:
    api: Cloud
    session: Session
    target: Target
    server: str

    def run(self, flavor: Flavor | None, volumes: Sequence[str], *, resumes: bool) -> None:
        """Makes the change. `resumes` continues an interrupted one. The node's step uncordons the node afterwards."""
        now = self._idle() if resumes else self._read()
        flavor = flavor if flavor and flavor.name != now.flavor.name else None
        attached, boot = [volume for volume in volumes if volume in now.volumes], None
        if flavor or attached:
            if not now.is_steady:
                raise TalostackError(f"{now.trouble} Nothing was done to it.")
            boot = self._drain() if now.status == RUNNING else None
        try:
            if attached:
                planned_files.require_unchanged()
                self._detach(attached)
            if flavor:
                self._resize(flavor)
        except TalostackError:
            with contextlib.suppress(TalostackError):
                self._return_to_service()
            raise
        self._start()
        if boot:
            restart.wait_for_new_boot(self.session, self.target, boot)

    def _drain(self) -> str | None:
        """Drains the node, and returns its boot's id. Returns None for a new node that is not reachable yet."""
        maintenance.cordon_and_drain(self.session, self.target)
        with maintenance.uncordoned_on_failure(self.session, self.target):
            maintenance.forfeit_leadership(self.session, self.target)
        with contextlib.suppress(TalosError):
            return restart.boot_mark(self.session, self.target)
        return None

    def _detach(self, volumes: Sequence[str]) -> None:
        # A drain unmounts nothing that Talos or a DaemonSet has mounted. A shutdown does, so the data stays consistent.
        if self._read().status == RUNNING:
            self._ask_nova("stop", lambda: self.api.act(self.server, "os-stop"))
            self._require("stop", self._idle().status == STOPPED)
        for volume in volumes:
            self._detach_one(volume)

    def _detach_one(self, volume: str) -> None:
        def gone() -> None:
            if volume in self._read().volumes:
                raise NotYet("it is still attached", self._hint)

        # A killed run may have asked already.
        if self.api.volume_status(volume) != "detaching":
            self._ask_nova(f"detach the volume {volume} from", lambda: self.api.detach_volume(self.server, volume))
        self.session.until(f"the volume {volume} to leave {self.target.name}", gone, _TIMEOUT)

    def _resize(self, flavor: Flavor) -> None:
        self._ask_nova("resize", lambda: self.api.act(self.server, "resize", {"flavorRef": flavor.id}))
        self._require("resize", self._idle().flavor.name == flavor.name)

    def _start(self) -> None:
        if self._read().status == STOPPED:
            self._ask_nova("start", lambda: self.api.act(self.server, "os-start"))
            self._require("start", self._idle().status == RUNNING)

    def _return_to_service(self) -> None:
        self._start()
        if self._read().status == RUNNING:
            health.wait_until_serving(self.session, self.target)
            maintenance.uncordon(self.session, self.target)

    def _idle(self) -> NovaServer:
        """Waits until Nova has finished with the server, and confirms a resize unless the cloud does so first."""

        def attempt() -> NovaServer:
            now = self._read()
            if now.status == UNCONFIRMED and not now.is_busy:
                try:
                    self.api.act(self.server, "confirmResize")
                except HttpError as error:
                    raise NotYet(str(error), self._hint) from None
            if now.is_busy or now.status == UNCONFIRMED:
                raise NotYet(f"it is in {now.status}", self._hint)
            return now

        return self.session.until(f"Nova to finish with {self.target.name}", attempt, _TIMEOUT)

    def _read(self) -> NovaServer:
        if found := self.session.retry("Nova", lambda: self.api.find_server(self.server)):
            return found
        raise TalostackError(f"The server of {self.target.name} is gone. Run `pulumi up --refresh`.")

    def _ask_nova(self, verb: str, call: Callable[[], object]) -> None:
        self.session.log(f"asking Nova to {verb} {self.target.name}")
        try:
            call()
        except HttpError as error:
            raise TalostackError(f"Nova refused to {verb} {self.target.name}: {error}") from None

    def _require(self, verb: str, is_done: bool) -> None:
        if not is_done:
            raise TalostackError(f"Nova failed to {verb} {self.target.name}. {self._hint}")

    @property
    def _hint(self) -> str:
        return f"`openstack server event list {self.target.name}` tells more."
