"""Tries a config that may cut its node off. No call could undo that, but Talos reverts a tried config by itself."""

import contextlib
import time

from talostack.clients.parallel import in_parallel
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.machineconfig import diff
from talostack.machineconfig.config import MachineConfig
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet

# Seconds until Talos has changed its links, routes and firewall.
_TAKES_EFFECT = 3


def try_out(session: Session, target: Target, config: MachineConfig, previous: MachineConfig) -> None:
    """Raises unless the node stays reachable through each endpoint. The config lasts only if it is applied next."""
    endpoints, lasts = _reachable_endpoints(session, target), session.deadlines.reach

    def wait_for(wanted: MachineConfig, what: str, seconds: float) -> None:
        def check(endpoint: str) -> None:
            try:
                running = session.talos.through(endpoint).config(target.address)
            except TalosError:
                raise NotYet(f"it does not answer through {endpoint}") from None
            if diff.changes(running, wanted):
                raise NotYet("it runs another config")

        session.until(f"{target.name} to answer with {what}", lambda: in_parallel(check, endpoints), seconds)

    session.require_lease()
    session.log(f"trying the config of {target.name}")
    # Try only once, as a second try would revert to the first. The config may cut off its own answer.
    with contextlib.suppress(TalosError):
        session.talos.try_config(target.address, config, lasts)
    time.sleep(_TAKES_EFFECT)
    try:
        wait_for(config, "its new config", lasts / 2)
    except TalostackError as error:
        wait_for(previous, "its previous config, to which a reboot also takes it back", 2 * lasts)
        advice = "Check the patches of its links and its firewall."
        raise TalostackError(f"{error}\n{target.name} has its previous config again. {advice}") from None


def _reachable_endpoints(session: Session, target: Target) -> list[str]:
    # A claimed machine was given its first config at its own address, so this computer may reach it there.
    direct = [target.address] if target.traits.installs_itself else []
    endpoints = list(dict.fromkeys([*session.endpoints.talos, *direct]))

    def is_open(endpoint: str) -> bool:
        with contextlib.suppress(TalosError):
            return bool(session.talos.through(endpoint).status(target.address))
        return False

    def attempt() -> list[str]:
        if found := [
            endpoint for endpoint, works in zip(endpoints, in_parallel(is_open, endpoints), strict=True) if works
        ]:
            return found
        raise NotYet("no answer")

    return session.retry(f"the Talos API of {target.name}", attempt)
