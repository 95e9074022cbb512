"""Gives a server in maintenance mode its config, once it is known to be the server that Nova created."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from talostack.clients.talos.maintenance_mode import MaintenanceMode
from talostack.errors import TalostackError
from talostack.nodes.identify import identify
from talostack.nodes.session import Session
from talostack.nodes.waiting import NotYet
from talostack.plan.first_contact import Expected, Unreachable, Waiting, objection
from talostack.spec.pools import traits_of
from talostack.spec.sources.openstack import OPENSTACK

# Talos issues the certificate again whenever its addresses change, so the last one counts.
_FINGERPRINT = re.compile(r'server certificate issued .*"fingerprint": "([A-Za-z0-9+/=]{44})"')
_OF_TALOS = "[talos]"
# Seconds. A server that has written nothing by then has no serial console.
_EMPTY_LOG_TIMEOUT = 30


@dataclass(frozen=True, repr=False)
class NewServer:
    session: Session
    expected: Expected
    """Its `uuid` is the server's id, which Nova makes its SMBIOS UUID."""
    console_log: Callable[[], str | None]
    """Returns None on a cloud that shows no log."""
    open_to: list[str]
    has_joined: bool = False
    """Whether the node has been a member. If so, someone else closed its ports."""

    def wait_for_boot(self) -> None:
        """Waits until the console log shows a certificate, if there is a log. It needs no route to the server."""

        def attempt() -> None:
            if (log := self.console_log()) is not None and not _FINGERPRINT.search(log):
                raise NotYet("its console shows no certificate yet", within=None if log.strip() else _EMPTY_LOG_TIMEOUT)

        with contextlib.suppress(TalostackError):
            self.session.until(f"{self.expected.name} to boot", attempt, self.session.deadlines.reach)

    def configure(self, config: str) -> None:
        """Sends the config, and returns once the server has left maintenance mode."""
        name, session = self.expected.name, self.session

        def attempt() -> None:
            log = self.console_log() or ""
            pinned = next(reversed(_FINGERPRINT.findall(log)), None)
            expected = replace(self.expected, fingerprint=pinned, uuid=None) if pinned else self.expected
            found = identify(session.talos, expected)
            if isinstance(found, Unreachable):
                raise NotYet(found.error, self._why_unreachable, within=session.deadlines.reach)
            if isinstance(found, Waiting) and not (found.fingerprint_matches and (pinned or _OF_TALOS not in log)):
                state = "its certificate is not the one in its console log"
                raise NotYet(state, self._why_untrusted, within=session.deadlines.safe)
            if refusal := objection(expected, found):
                # A floating IP that has just moved leads to its last server for some seconds.
                raise NotYet(refusal.cause, f"It is sent nothing. {self._start_over}", within=session.deadlines.safe)
            if isinstance(found, Waiting):
                session.log(f"giving {name} its config, trusting its {'fingerprint' if pinned else 'UUID'}")
                MaintenanceMode(session.talos.talosctl, expected.address, pinned).apply(config)

        def configured() -> None:
            if isinstance(identify(session.talos, self.expected), Waiting):
                raise NotYet("it is still in maintenance mode", f"{self._console} tells why.")

        session.until(f"{name} to take its config", attempt)
        session.until(f"{name} to leave maintenance mode", configured)

    @property
    def _console(self) -> str:
        return traits_of(OPENSTACK).console(self.expected.name)

    @property
    def _start_over(self) -> str:
        if self.has_joined:
            return "It has been a member of etcd, so keep it. If it is dead, raise its generation in nodeOverrides."
        command = f"`openstack server delete {self.expected.uuid}`"
        return f"It has never joined, so for a new server, run {command}, then `pulumi up --refresh`."

    @property
    def _why_unreachable(self) -> str:
        return (
            "Check that the allowlist openstack.allow.talos holds the address that Pulumi runs from (its proxy's, if "
            f"it uses one). Until the server has its config it is open to {', '.join(self.open_to)} alone, which "
            f"openstack.allow.firstContact changes. See how it booted: {self._console}. If no way leads there, set "
            f"controlPlane.exposeKeysInUserData. {self._start_over}"
        )

    @property
    def _why_untrusted(self) -> str:
        return (
            f"Another machine may answer at {self.expected.address}, so it is sent nothing. If the server has waited "
            f"so long that its log has lost the line, reboot it. {self._start_over}"
        )
