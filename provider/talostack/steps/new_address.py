"""Putting a new floating IP into the control planes' certificates, when no caller gets in without it."""

import copy
import time
from collections.abc import Mapping
from dataclasses import replace

from talostack.clients import relay
from talostack.clients.talos_rpc import PORT
from talostack.config import machine
from talostack.config.machine import Config
from talostack.spec import documents
from talostack.spec.documents import dig
from talostack.steps.configure import SERVICES_NOTICE, read_machine, send_config
from talostack.steps.session import Session
from talostack.steps.tasks import Target
from talostack.steps.waiting import NotYet


def add_to_talos(session: Session, target: Target, floating_ip: str) -> None:
    """The call goes to the floating IP, and the certificate has to have the node's own address."""
    with relay.to(floating_ip, PORT) as proxy:
        talos = replace(session.talos.through(target.address), talosctl=replace(session.talos.talosctl, proxy=proxy))
        config = documents.load(talos.get(target.address, "machineconfig", "v1alpha1")[0])
        if changed := _with_names(config, ("machine",), [floating_ip]):
            session.say(f"adding {floating_ip} to the certificate of {target.name}")
            talos.apply(target.address, changed, "no-reboot")
    door = session.talos.through(floating_ip)
    session.persist(f"the new certificate of {target.name}", lambda: door.status(target.address))


def add_to_kubernetes(session: Session, control_planes: Mapping[str, str], floating_ip: str) -> None:
    """One at a time, since each API server restarts. `control_planes` gives the addresses by name."""
    for name in (name for name, address in control_planes.items() if session.talos.machines([address])):
        target = Target(name, control_planes[name], control_plane=True)
        if changed := _with_names(read_machine(session, target).config, ("cluster", "apiServer"), [floating_ip]):
            send_config(session, target, changed, "no-reboot")
            time.sleep(SERVICES_NOTICE)
            _wait_until_ready(session, target)
    session.persist("the Kubernetes API", session.kubernetes.check_ready)


def _wait_until_ready(session: Session, target: Target) -> None:
    def attempt() -> None:
        if why := session.talos.status(target.address).unmet.get("staticPods"):
            raise NotYet(why, "`talosctl logs -k` tells why.")

    session.until(f"the API server on {target.name}", attempt)


def _with_names(config: Config, holder: tuple[str, ...], names: list[str]) -> Config | None:
    """None if it has them all."""
    config = copy.deepcopy(config)
    section = dig(machine.main(config), *holder)
    present = section.get("certSANs") or []
    section["certSANs"] = list(dict.fromkeys([*present, *names]))
    return None if section["certSANs"] == present else config
