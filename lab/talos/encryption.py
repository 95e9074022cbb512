"""Opens a node's volumes, once in each boot, and keeps STATE's keys in META."""

import functools
from urllib.parse import urlsplit

from lab.talos.rules import luks
from lab.talos.rules.versions import minor
from lab.talos.system import System

KMS_BLOCKED = "kms-blocked"

# No other KMS exists. Each has a key of its own, and the certificate of the last one is from a private CA.
_KMS_HOSTS = ("kms.example", "other-kms.example", "private-kms.example")
# The minor version of Talos that first reported each field.
_REPORTED_FROM = {"configuredEncryptionKeys": 10, "encryptionLockedToState": 12, "encryptionSlot": 12}


def try_to_open(system: System, label: str) -> bool:
    """Returns whether the volume is open. Before there is a config, only META tells how to open STATE."""
    if system.in_container or label in system.open_volumes:
        return True
    disk = system.disk
    settings = luks.settings_of(system.config, label) if system.configured else disk.state_encryption
    salt = disk.state.salt if "STATE" in system.open_volumes else None
    machine = luks.Machine(system.hardware.identity, salt, functools.partial(_ask_kms, system))
    try:
        disk.contents[label], status = luks.open_volume(label, disk.contents.get(label), settings, machine)
    except luks.Locked as error:
        if system.locked_volumes.get(label) != str(error):
            system.locked_volumes[label] = str(error)
            system.log(f"volume status: {label} failed: {error}")
            system.record("mount-failed", volume=label, problem=str(error))
        return False
    system.locked_volumes.pop(label, None)
    known = (name for name in status if minor(system.image.version) >= _REPORTED_FROM.get(name, 0))
    system.open_volumes[label] = {name: status[name] for name in known if status[name] or name == "encryptionSlot"}
    return True


def save_to_meta(system: System) -> None:
    """Follows the active config, so a staged one counts for STATE only at the boot after the next."""
    if system.configured and system.stage != "resetting":
        system.disk.state_encryption = luks.settings_of(system.config, "STATE")


def _ask_kms(system: System, endpoint: str) -> str:
    url = urlsplit(endpoint)
    host = url.hostname or ""
    if KMS_BLOCKED in system.faults or not system.has_dns():
        problem = f"dial tcp {host}: i/o timeout"
    elif host not in _KMS_HOSTS:
        problem = f"dial tcp: lookup {host}: no such host"
    elif host == _KMS_HOSTS[-1] and url.scheme != "grpc" and not system.config.documents("TrustedRootsConfig"):
        problem = "tls: failed to verify certificate: x509: certificate signed by unknown authority"
    else:
        return host
    raise luks.Locked(f"rpc error: code = Unavailable desc = connection error: {problem}")
