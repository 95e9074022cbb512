"""The secrets bundle that `talosctl gen secrets` writes."""

import base64
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from talostack.spec import documents
from talostack.spec.documents import dig
from talostack.spec.layouts import lookup
from talostack.spec.layouts.v1_9 import ROLE, SECRETS
from talostack.spec.layouts.v1_14 import ENCRYPTION
from talostack.spec.problems import Invalid

TALOS, KUBERNETES = "os", "k8s"
SECRETS_KEY, SERVICE_ACCOUNT, AGGREGATOR = "encryption", "k8sserviceaccount", "k8saggregator"
CAS = ("etcd", KUBERNETES, AGGREGATOR, TALOS)
_REQUIRED = (
    ("cluster", "id"),
    ("cluster", "secret"),
    ("secrets", "bootstraptoken"),
    ("trustdinfo", "token"),
    ("certs", SERVICE_ACCOUNT, "key"),
    *(("certs", name, part) for name in CAS for part in ("crt", "key")),
)
_ENCRYPTION_KEYS = ("secretboxencryptionsecret", "aescbcencryptionsecret")
_FIX = "Give the whole text that `talosctl gen secrets` wrote, not its path"


@dataclass(frozen=True, repr=False)
class KeyPair:
    """A certificate and its key, each as base64-encoded PEM, as Talos writes them."""

    crt: str
    key: str

    @property
    def certificate(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(base64.b64decode(self.crt))

    @property
    def key_pem(self) -> str:
        # Talos gives its PKCS#8 keys a label that OpenSSL does not know.
        return base64.b64decode(self.key).decode().replace("ED25519 PRIVATE KEY", "PRIVATE KEY")

    @property
    def private_key(self) -> PrivateKeyTypes:
        return load_pem_private_key(self.key_pem.encode(), None)


def parse(text: str) -> Any:
    return next(iter(documents.load(text)), None)


def ca(text: str, name: str) -> KeyPair:
    pair = parse(text)["certs"][name]
    return KeyPair(str(pair["crt"]), str(pair["key"]))


def rotatable(text: str) -> dict[str, KeyPair]:
    """Returns the CAs that every node trusts. `machineconfig.keys` has the keys that only the API servers use."""
    return {name: ca(text, name) for name in (TALOS, KUBERNETES)}


def with_cas(text: str, pairs: Mapping[str, KeyPair]) -> str:
    if all(ca(text, name) == pair for name, pair in pairs.items()):
        return text
    parsed = parse(text)
    return documents.dump([parsed | {"certs": parsed["certs"] | {name: asdict(pair) for name, pair in pairs.items()}}])


def with_one_key(text: str) -> str:
    """Drops the AES-CBC key beside a secretbox key. A cluster may have both, but talosctl refuses such a bundle."""
    parsed = parse(text)
    if not all(dig(parsed, "secrets", name) for name in _ENCRYPTION_KEYS):
        return text
    return documents.dump([documents.with_value(parsed, ("secrets", "aescbcencryptionsecret"), None)])


def same(first: str, second: str) -> bool:
    return set(documents.scalars(parse(first))) - {""} == set(documents.scalars(parse(second))) - {""}


def as_bundle(found: list[Any]) -> Any:
    """Returns the bundle in a secrets file, a control plane's config or a Talos provider's `machine_secrets`."""
    if not lookup.get(found, ROLE):
        first = next(iter(found), None)
        return _from_provider(first) if dig(first, "certs", "os", "cert") else first
    bundle: dict[str, Any] = {}
    for path, part in SECRETS.items():
        bundle = documents.with_value(bundle, lookup.split(part), lookup.get(found, path) or None)
    return bundle


def _from_provider(value: Any) -> Any:
    """Renames the keys, which OpenTofu writes like `bootstrap_token`, and Pulumi like `bootstrapToken`."""
    if not isinstance(value, dict):
        return value
    keys = {key: key.replace("_", "").lower() for key in value if value[key]}
    return {"crt" if ours == "cert" else ours: _from_provider(value[key]) for key, ours in keys.items()}


def normalise(text: str) -> str:
    """Checks a supplied bundle, and returns it as plain YAML."""
    bundle = as_bundle(found := documents.load(text))
    text = documents.dump([bundle])
    for path in _REQUIRED:
        if not isinstance(value := dig(bundle, *path), str) or not value:
            raise Invalid(f"it is not a secrets bundle: {'.'.join(path)} is missing", _FIX)
    if not any(dig(bundle, "secrets", name) for name in _ENCRYPTION_KEYS):
        if any(dig(each, "kind") == ENCRYPTION for each in found):
            fix = "Add one to its providers on every control plane. It may be the last"
            raise Invalid(f"its {ENCRYPTION} has no secretbox or aescbc key for Secrets", fix)
        raise Invalid("it is not a secrets bundle: secrets.secretboxencryptionsecret is missing", _FIX)
    for name in CAS:
        pair = ca(text, name)
        try:
            matches = pair.certificate.public_key() == pair.private_key.public_key()
        except (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion):
            matches = False
        if not matches:
            raise Invalid(f"certs.{name} is not a certificate with its key", _FIX)
    return text
