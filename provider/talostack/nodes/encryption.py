"""Checks that a node's encrypted volumes open, at the moments at which a mistake can still be undone."""

import re

from talostack.clients.talos import disks
from talostack.errors import TalostackError
from talostack.machineconfig import volume_keys
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import maintenance, restart
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet

_FAILED_SLOT = re.compile(r"error (?:adding|updating) key slot (\d+)")
_KMS_ADVICE = "Check that the KMS runs, accepts this node, and can be reached from the node's network."
_BEFORE_THE_CONFIG = (
    "A node asks STATE's KMS before it can read its config, so without that config's trusted CAs, proxy, name servers "
    "and links. Make the KMS reachable without them. Or use the key nodeId for state and kms for ephemeral, and raise "
    "the node's generation in nodeOverrides."
)


def wait_for_kms(session: Session, target: Target, config: str) -> None:
    """Waits for the volumes that need a KMS. Any later wait would blame the kubelet or etcd."""
    if target.traits.in_container or "luks2" not in config:
        return
    volumes = volume_keys.opened_only_by(MachineConfig.parse(config), volume_keys.KMS)

    def attempt() -> None:
        for name in volumes:
            volume = disks.volume(session.talos, target.address, name)
            lacks_disk = volume.phase == "failed" and not volume.disk
            if volume.phase != "ready" and not lacks_disk:
                raise NotYet(f"{name} is not open: {volume.problem or volume.phase}", _KMS_ADVICE)

    session.until(f"{target.name} to get its keys from the KMS", attempt)


def prove_second_boot(session: Session, target: Target, config: MachineConfig) -> None:
    """Reboots a new node whose first boot does not show that it can open STATE again."""
    if target.traits.in_container or not volume_keys.may_not_boot_again(config):
        return
    maintenance.cordon_and_drain(session, target, timeout=session.deadlines.node)
    try:
        restart.restart_drained(session, target, None)
    except TalostackError as error:
        raise TalostackError(f"{error}\n{_BEFORE_THE_CONFIG}") from None


def enrol_remaining_keys(session: Session, target: Target, running: MachineConfig, config: MachineConfig) -> None:
    """Makes sure that a drained node can do without the keys that the config takes away.

    Talos fills a slot when it opens the volume. It opens STATE before it reads a staged config, so a key that came with
    the last reboot has no slot there yet.
    """
    if target.traits.in_container:
        return
    with maintenance.uncordoned_on_failure(session, target):
        is_state = volume_keys.STATE in volume_keys.remaining_keys(running, config)
        needs_reboot = is_state or _lacking_slots(session, target, running, config)
    if needs_reboot:
        restart.restart_drained(session, target, None)
        with maintenance.uncordoned_on_failure(session, target):
            require_remaining_keys(session, target, running, config)


def require_remaining_keys(session: Session, target: Target, running: MachineConfig, config: MachineConfig) -> None:
    if names := _lacking_slots(session, target, running, config):
        raise TalostackError(
            f"{target.name} keeps its keys, as Talos has not added the one that would be left to open {names[0]}. It "
            f"tries at each boot, and `talosctl get volumestatus {names[0]} -o yaml` shows any error."
        )


def _lacking_slots(session: Session, target: Target, running: MachineConfig, config: MachineConfig) -> list[str]:
    """Returns the volumes that would keep only keys which Talos has not tried, or has failed, to put into a slot."""

    def has_slot(name: str, keys: frozenset[volume_keys.Key]) -> bool:
        volume = session.retry(f"{name} of {target.name}", lambda: disks.volume(session.talos, target.address, name))
        failed = {slot for failure in volume.failed_syncs for slot in _FAILED_SLOT.findall(failure)}
        return any(key.slot not in failed and key.kind in (volume.key_kinds or [key.kind]) for key in keys)

    return [name for name, keys in volume_keys.remaining_keys(running, config).items() if not has_slot(name, keys)]
