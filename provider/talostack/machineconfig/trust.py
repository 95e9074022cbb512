"""Which CAs a machine config issues with and accepts, and the three stages by which one CA replaces another."""

import base64
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from talostack.spec.bundle import KUBERNETES, TALOS, KeyPair
from talostack.spec.digest import short_digest

TITLES = {TALOS: "Talos CA", KUBERNETES: "Kubernetes CA"}
GENERATION_FIELDS = {
    TALOS: ("certificates", "talosCaGeneration"),
    KUBERNETES: ("certificates", "kubernetesCaGeneration"),
}


@dataclass(frozen=True, repr=False)
class Trust:
    issuer: KeyPair
    others: tuple[str, ...] = ()
    """The certificates that it accepts in addition to its issuer's."""

    @property
    def accepted(self) -> tuple[str, ...]:
        return (self.issuer.crt, *self.others)

    def accepting(self, new: KeyPair) -> "Trust":
        return self if new.crt in self.accepted else Trust(self.issuer, (*self.others, new.crt))

    def issuing_with(self, new: KeyPair) -> "Trust":
        others = tuple(crt for crt in self.accepted if crt != new.crt)
        return self if self.issuer.crt == new.crt else Trust(new, others)

    def without(self, retired: Collection[str]) -> "Trust":
        return Trust(self.issuer, tuple(crt for crt in self.others if crt not in retired))


def join_pems(certificates: Iterable[str]) -> str:
    """Returns the certificates as one PEM text in base64, for a client that has to trust them all."""
    return base64.b64encode(b"".join(map(base64.b64decode, dict.fromkeys(certificates)))).decode()


def split_pems(certificates: str) -> list[str]:
    """Splits what `join_pems` returned."""
    each = re.findall(rb"(?s)-----BEGIN.*?-----END CERTIFICATE-----", base64.b64decode(certificates))
    return [base64.b64encode(pem + b"\n").decode() for pem in each]


def mark(first: Iterable[str], current: Iterable[str]) -> str:
    """Returns a digest of the current CAs. It is empty until the first rotation, so that nothing has to be stored."""
    now = "".join(current)
    return "" if now == "".join(first) else short_digest(now)
