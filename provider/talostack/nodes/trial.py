"""Trying a config that may cut its node off. No call could undo that, but Talos takes a tried config back by itself."""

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
    """Returns if each way that led to the node still does. Unless it is applied next, the config does not last."""
    ways, lasts = _open_ways(session, target), session.deadlines.reach

    def wait_for(wanted: MachineConfig, what: str, seconds: float) -> None:
        def check(way: str) -> None:
            try:
                running = session.talos.through(way).config(target.address)
            except TalosError:
                raise NotYet(f"it does not answer through {way}") from None
            if diff.changes(running, wanted):
                raise NotYet("it runs another config")

        session.until(f"{target.name} to answer with {what}", lambda: in_parallel(check, ways), seconds)

    session.require_lease()
    session.log(f"trying the config of {target.name}")
    # Only once: a second try would go back to the first. The config may cut off its own answer.
    with contextlib.suppress(TalosError):
        session.talos.try_config(target.address, config, lasts)
    time.sleep(_TAKES_EFFECT)
    try:
        wait_for(config, "its new config", lasts / 2)
    except TalostackError as error:
        wait_for(previous, "its previous config, to which a reboot also takes it back", 2 * lasts)
        advice = "Check the patches of its links and its firewall."
        raise TalostackError(f"{error}\n{target.name} has its previous config again. {advice}") from None


def _open_ways(session: Session, target: Target) -> list[str]:
    # A claimed machine was given its first config at its own address, so this computer may reach it there.
    direct = [target.address] if target.traits.installs_itself else []
    ways = list(dict.fromkeys([*session.endpoints.talos, *direct]))

    def is_open(way: str) -> bool:
        with contextlib.suppress(TalosError):
            return bool(session.talos.through(way).status(target.address))
        return False

    def attempt() -> list[str]:
        if found := [way for way, leads_there in zip(ways, in_parallel(is_open, ways), strict=True) if leads_there]:
            return found
        raise NotYet("no answer")

    return session.retry(f"the Talos API of {target.name}", attempt)
