"""When the certificates in the outputs are issued again, and when each certificate expires."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta

from talostack.machineconfig.config import MachineConfig
from talostack.spec import bundle
from talostack.spec.bundle import KeyPair

LIFETIME = timedelta(days=365)
_UNITS = {"h": 3600, "m": 60, "s": 1}


def round_at(now: datetime, created: float, configs: Iterable[MachineConfig]) -> int:
    """Returns a number that goes up each half lifetime, so that an update leaves at least that half to run."""
    lifetime = min(filter(None, (LIFETIME.total_seconds(), *map(_kubeconfig_seconds, configs))))
    return max(0, int((now.timestamp() - created) // (lifetime / 2)))


def _kubeconfig_seconds(config: MachineConfig) -> float:
    given = config.kubeconfig_lifetime
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(r"([\d.]+)([hs]|m(?!s))", given))


def ends(kubernetes_client: KeyPair, talos_client: KeyPair, secrets: str) -> dict[str, datetime]:
    """Returns when each certificate expires. The CAs have their names in the bundle."""
    pairs = {"kubeconfig": kubernetes_client, "talosconfig": talos_client}
    pairs |= {name: bundle.ca(secrets, name) for name in bundle.CAS}
    return {name: pair.certificate.not_valid_after_utc for name, pair in pairs.items()}
