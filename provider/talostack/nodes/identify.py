"""Finds out what runs at an address, before it is sent a config."""

import contextlib

from talostack.clients.talos.api import Talos
from talostack.clients.talos.maintenance_mode import MaintenanceMode
from talostack.clients.talos.talosctl import TalosError
from talostack.machineconfig.config import MachineConfig
from talostack.plan.diagnosis import Contact
from talostack.plan.first_contact import Expected, Finding, Foreign, Ours, Unreachable

_UNTRUSTED = (Contact.UNTRUSTED, Contact.WRONG_NAME)


def identify(talos: Talos, expected: Expected) -> Finding:
    """Returns what runs at the address. It changes nothing, and sends no secret."""
    unconfigured = MaintenanceMode(talos.talosctl, expected.address, expected.fingerprint)
    try:
        return unconfigured.probe()
    except TalosError as error:
        if error.contact is Contact.UNREACHABLE:
            return Unreachable("no answer")
    try:
        config = _config(talos.through(expected.address), expected)
        return Ours(config.node_name, config.claimant)
    except TalosError as error:
        if error.contact not in _UNTRUSTED:
            return Unreachable("the connection is refused" if error.contact is Contact.REFUSED else str(error))
    # Maintenance mode's certificate is untrusted too, and the machine may have only just entered it.
    with contextlib.suppress(TalosError):
        return unconfigured.probe()
    return Foreign()


def identify_machine(talos: Talos, expected: Expected) -> Finding:
    """Like `identify`, but asks through the control planes if the machine's firewall blocks this computer."""
    found = identify(talos, expected)
    if isinstance(found, Unreachable):
        with contextlib.suppress(TalosError):
            config = talos.config(expected.address)
            return Ours(config.node_name, config.claimant, is_direct=False)
    return found


def _config(talos: Talos, expected: Expected) -> MachineConfig:
    try:
        return talos.config(expected.own_address or expected.address)
    except TalosError as error:
        if error.code != "PermissionDenied":
            raise
    # A worker behind NAT does not know that address for its own, but it knows its name.
    return talos.config(expected.name)
