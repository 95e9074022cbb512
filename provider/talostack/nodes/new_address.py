"""Adds a new floating IP to the control planes' certificates, without which no client can connect to it."""

from collections.abc import Mapping
from dataclasses import replace

from talostack.clients.talos import relay
from talostack.clients.talos.rpc import PORT
from talostack.machineconfig.config import MachineConfig
from talostack.nodes.configure import read_machine, read_static_pods, send_config
from talostack.nodes.health import POD_CAUSE
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet
from talostack.plan.services import Container


def add_to_talos(session: Session, target: Target, floating_ip: str) -> None:
    """Connects to the floating IP, but verifies the certificate against the node's own address."""
    with relay.to(floating_ip, PORT) as proxy:
        talos = replace(session.talos.through(target.address), talosctl=replace(session.talos.talosctl, proxy=proxy))
        config = MachineConfig.parse(talos.get(target.address, "machineconfig", "v1alpha1")[0])
        if (changed := config.with_talos_sans([floating_ip])) != config:
            session.log(f"adding {floating_ip} to the certificate of {target.name}")
            talos.apply(target.address, changed, "no-reboot")
    endpoint = session.talos.through(floating_ip)
    session.retry(f"the new certificate of {target.name}", lambda: endpoint.status(target.address))


def add_to_kubernetes(session: Session, control_planes: Mapping[str, str], floating_ip: str) -> None:
    """Updates one control plane at a time, as each API server restarts. `control_planes` has addresses by name."""
    for name in (name for name, address in control_planes.items() if session.talos.machines([address])):
        target = Target(name, control_planes[name], control_plane=True)
        config = read_machine(session, target).config
        if (changed := config.with_api_server_sans([floating_ip])) != config:
            old = read_static_pods(session, target).api_server
            send_config(session, target, changed, "no-reboot")
            _wait_for_successor(session, target, old)
    session.retry("the Kubernetes API", session.kubernetes.check_ready)


def _wait_for_successor(session: Session, target: Target, old: Container | None) -> None:
    """Waits for the new API server. The old one stays Ready until the kubelet next fetches its pods."""

    def attempt() -> None:
        found = session.talos.static_pods(target.address).api_server
        if not (found and found.ready) or (old and found.id == old.id):
            raise NotYet("it is not Ready with its new certificate", POD_CAUSE)

    session.until(f"the API server on {target.name}", attempt)
