"""What makes a Helm release run again although its inputs are the same."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509

from talostack.addons.rules.charts import NAMESPACE
from talostack.addons.rules.objects import Manifest
from talostack.addons.rules.pending import Pending
from talostack.spec.documents import dig
from talostack.spec.problems import Problem

CILIUM_CA = "cilium-ca"
_NOTICE = timedelta(days=90)


@dataclass(frozen=True)
class Repair:
    words: str
    in_the_way: str | None = None
    """A Secret that has to go first."""


def clearing(pending: Pending) -> Repair:
    return Repair(f"clear {pending.secret}, which a killed run left pending", pending.secret)


def obstacle(pending: Pending) -> Problem:
    cause = "Helm is held up by an install that has not ended, and whose values are not this add-on's"
    fix = f"If that was a killed run of this add-on, run `kubectl -n {NAMESPACE} delete secret {pending.secret}`"
    return Problem((), cause, fix, warning=True)


def renewals(secrets: Mapping[str, Manifest | None], now: datetime) -> Iterator[Repair]:
    """`secrets` are those that Cilium's release made. Its chart signs a certificate only if the Secret is missing."""
    for name, live in secrets.items():
        if not (name.startswith("hubble-") and name.endswith("-certs")):
            continue
        if live is None:
            yield Repair(f"put back {name}")
        elif end := _near_end(live, "tls.crt", now):
            yield Repair(f"renew {name}, which ends on {end:%F}", name)


def authority_problems(secrets: Mapping[str, Manifest | None], now: datetime) -> Iterator[Problem]:
    """It is not renewed unasked, as the other clusters of a mesh may trust it."""
    if end := _near_end(secrets.get(CILIUM_CA), "ca.crt", now):
        fix = f"Delete the Secrets {CILIUM_CA} and hubble-*-certs in {NAMESPACE}, and run again"
        yield Problem((), f"the CA of Hubble's certificates ends on {end:%F}", fix, warning=True)


def _near_end(secret: Manifest | None, key: str, now: datetime) -> datetime | None:
    try:
        certificate = x509.load_pem_x509_certificate(base64.b64decode(dig(secret, "data", key) or ""))
    except ValueError:
        return None
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return end if end - now < min(_NOTICE, (end - start) / 3) else None
