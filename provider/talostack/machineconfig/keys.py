"""The keys that only the API servers use: for Secrets, for service account tokens, and for aggregated APIs.

The main document has room for one key of each kind. Talos 1.14 also reads documents that hold several, under any
contract. They stand in while one key replaces another, and then the config returns to its contract's format.

A key is a text, whose form depends on its kind.
"""

import base64
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from talostack.machineconfig import credentials
from talostack.machineconfig.config import MachineConfig
from talostack.spec import bundle, documents, versions
from talostack.spec.documents import Document, dig, with_value
from talostack.spec.layouts import lookup, v1_14
from talostack.spec.layouts.forms import to_base64
from talostack.spec.layouts.v1_9 import SECRETS

FIRST_TALOS = (1, 14)


def can_hold_several(talos: str) -> bool:
    return versions.series(talos) >= FIRST_TALOS


@dataclass(frozen=True, repr=False)
class Keyring:
    kind: "KeyKind"
    current: str
    """The key that encrypts or signs."""
    others: tuple[str, ...] = ()
    """The other keys that are accepted, each as `KeyKind.verifier` gives it."""

    @property
    def accepted(self) -> tuple[str, ...]:
        return (self.kind.verifier(self.current), *self.others)

    def accepts(self, key: str) -> bool:
        return key == self.current or self.kind.verifier(key) in self.accepted

    def accepting(self, keys: Iterable[str]) -> "Keyring":
        new = (self.kind.verifier(key) for key in keys if not self.accepts(key))
        return replace(self, others=tuple(dict.fromkeys([*self.others, *new])))

    def using(self, key: str) -> "Keyring":
        own = self.kind.verifier(key)
        return Keyring(self.kind, key, tuple(each for each in self.accepted if each != own))

    def without(self, retired: Collection[str]) -> "Keyring":
        """Drops the retired keys. Other signers may be the user's, and stay. Another key for Secrets has no use."""
        gone = self.others if self.kind is SECRETS_KEY else [self.kind.verifier(key) for key in retired]
        return replace(self, others=tuple(each for each in self.others if each not in gone))


class KeyKind(ABC):
    name: str
    """Its name in stored generations."""
    title: str
    field: tuple[str, str]
    """The input that has its generation."""
    document: str
    settings: tuple[str, ...]
    """The main document's settings that the document replaces."""

    @abstractmethod
    def generate(self, now: datetime) -> str: ...

    @abstractmethod
    def verifier(self, key: str) -> str:
        """Returns the part of the key that an API server needs to accept it."""

    def is_usable(self, key: str) -> bool:
        """Returns whether a rotation can move to this key, which comes from the user or from a node."""
        return True

    @abstractmethod
    def _from_settings(self, *values: Any) -> Keyring | None: ...

    @abstractmethod
    def _to_settings(self, key: str) -> tuple[Any, ...]: ...

    @abstractmethod
    def _from_document(self, document: Document) -> Keyring | None: ...

    @abstractmethod
    def _to_document(self, ring: Keyring, before: Document, endpoint: str) -> Document: ...

    def in_bundle(self, secrets: str) -> Keyring:
        parsed = bundle.parse(secrets)
        ring = self._from_settings(*(dig(parsed, *lookup.split(SECRETS[path])) for path in self.settings))
        assert ring
        return ring

    def into_bundle(self, secrets: str, key: str) -> str:
        return self._with_bundle_values(secrets, self._to_settings(key))

    def copy_to_bundle(self, secrets: str, source: str) -> str:
        parsed = bundle.parse(source)
        return self._with_bundle_values(secrets, [dig(parsed, *lookup.split(SECRETS[path])) for path in self.settings])

    def _with_bundle_values(self, secrets: str, values: Iterable[Any]) -> str:
        parsed = bundle.parse(secrets)
        for path, value in zip(self.settings, values, strict=True):
            parsed = with_value(parsed, lookup.split(SECRETS[path]), value)
        return documents.dump([parsed])

    def read(self, config: MachineConfig) -> Keyring | None:
        """Returns None for a worker, and for settings that are more than a list of keys, such as a KMS."""
        for document in config.of_kind(self.document):
            return self._from_document(document)
        return self._from_settings(*self._values(config))

    def write(self, config: MachineConfig, ring: Keyring, contract: str) -> MachineConfig:
        """Sets the keys, in the contract's format if that has room for them."""
        before = next(iter(config.of_kind(self.document)), {"apiVersion": "v1alpha1", "kind": self.document})
        document = self._to_document(ring, before, config.endpoint)
        heading = {key: document[key] for key in ("apiVersion", "kind")}
        is_plain = document == self._to_document(Keyring(self, ring.current), heading, config.endpoint)
        values = self._to_settings(ring.current)
        if is_plain and any(values) and not can_hold_several(contract):
            return self._with(config, [], values)
        return self._with(config, [document], [None] * len(self.settings))

    def copy(self, config: MachineConfig, source: MachineConfig) -> MachineConfig:
        """Takes the keys exactly as the source has them."""
        return self._with(config, source.of_kind(self.document), self._values(source))

    def _values(self, config: MachineConfig) -> list[Any]:
        return [dig(next(iter(config.of_kind(None)), None), *lookup.split(path)) for path in self.settings]

    def _with(self, config: MachineConfig, own: list[Document], values: Iterable[Any]) -> MachineConfig:
        main = config.of_kind(None)[0]
        for path, value in zip(self.settings, values, strict=True):
            main = with_value(main, lookup.split(path), value)
        rest = (each for each in config.documents if each.get("kind") not in (None, self.document))
        return MachineConfig([main, *rest, *own])


class _SecretsKey(KeyKind):
    """A key is `CIPHER:NAME:SECRET`.

    Every new key has the cipher and the name that Talos gives the bundle's, so that the bundle alone opens the Secrets
    afterwards. The API server allows that: it tries each provider whose name matches, and a wrong secretbox key fails.
    """

    name, title, field = bundle.SECRETS_KEY, "Secrets key", ("certificates", "secretsKeyGeneration")
    document = v1_14.ENCRYPTION
    settings = ("cluster.secretboxEncryptionSecret", "cluster.aescbcEncryptionSecret")
    _PREFIXES = ("secretbox:key2:", "aescbc:key1:")
    _CIPHERS = frozenset(["secretbox", "aescbc", "aesgcm"])
    _SIZE = 32

    def generate(self, now: datetime) -> str:
        return self._PREFIXES[0] + base64.b64encode(os.urandom(self._SIZE)).decode()

    def verifier(self, key: str) -> str:
        return key

    def is_usable(self, key: str) -> bool:
        try:
            return len(base64.b64decode(self._to_settings(key)[0] or "", validate=True)) == self._SIZE
        except ValueError:
            return False

    def _from_settings(self, *values: Any) -> Keyring | None:
        return self._ring([f"{prefix}{value}" for prefix, value in zip(self._PREFIXES, values, strict=True) if value])

    def _to_settings(self, key: str) -> tuple[Any, ...]:
        return tuple(key.removeprefix(prefix) if key.startswith(prefix) else None for prefix in self._PREFIXES)

    def _from_document(self, document: Document) -> Keyring | None:
        rules = dig(document, "config", "resources")
        if not (isinstance(rules, list) and len(rules) == 1 and dig(rules[0], "resources") == ["secrets"]):
            return None
        providers = [item for each in dig(rules[0], "providers") or () for item in _mapping(each).items()]
        # As the last provider, `identity` only reads Secrets that were never encrypted.
        providers = providers[:-1] if providers and providers[-1][0] == "identity" else providers
        if any(cipher not in self._CIPHERS for cipher, _ in providers):
            return None
        keys = ((cipher, key) for cipher, provider in providers for key in dig(provider, "keys") or ())
        return self._ring([f"{cipher}:{dig(key, 'name')}:{dig(key, 'secret')}" for cipher, key in keys])

    def _to_document(self, ring: Keyring, before: Document, endpoint: str) -> Document:
        providers: list[Document] = []
        for key in ring.accepted:
            cipher, _, rest = key.partition(":")
            name, _, secret = rest.rpartition(":")
            providers.append({cipher: {"keys": [{"name": name, "secret": secret}]}})
        # The main document's settings imply it, and it is needed until every Secret has been written again.
        providers += [{"identity": {}}] if ring.others else []
        return before | {"config": {"resources": [{"providers": providers, "resources": ["secrets"]}]}}

    def _ring(self, keys: list[str]) -> Keyring | None:
        return Keyring(self, keys[0], tuple(keys[1:])) if keys else None


class _ServiceAccountKey(KeyKind):
    """A key is a private key in PEM."""

    name, title = bundle.SERVICE_ACCOUNT, "service account key"
    field = ("certificates", "serviceAccountKeyGeneration")
    document, settings = v1_14.SERVICE_ACCOUNT, ("cluster.serviceAccount",)

    def generate(self, now: datetime) -> str:
        pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        return rsa.generate_private_key(65537, 4096).private_bytes(pem, form, serialization.NoEncryption()).decode()

    def verifier(self, key: str) -> str:
        # The check that is skipped takes half a second, and matters only to a signer.
        private = serialization.load_pem_private_key(key.encode(), None, unsafe_skip_rsa_key_validation=True)
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        return private.public_key().public_bytes(serialization.Encoding.PEM, form).decode()

    def is_usable(self, key: str) -> bool:
        try:
            private = serialization.load_pem_private_key(key.encode(), None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            return False
        return isinstance(private, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey)

    def _from_settings(self, *values: Any) -> Keyring | None:
        return Keyring(self, _decoded(key)) if (key := dig(values[0], "key")) else None

    def _to_settings(self, key: str) -> tuple[Any, ...]:
        return ({"key": to_base64(key)},)

    def _from_document(self, document: Document) -> Keyring | None:
        key, others = dig(document, "issuer", "privateKey"), dig(document, "accepted", "publicKeys") or ()
        return Keyring(self, _pem(key), tuple(map(_pem, others))) if key else None

    def _to_document(self, ring: Keyring, before: Document, endpoint: str) -> Document:
        # Without the document, Talos takes the endpoint as the tokens' issuer and audience.
        issuer = {"issuerURL": endpoint} | _mapping(before.get("issuer")) | {"privateKey": ring.current}
        accepted = with_value(_mapping(before.get("accepted")), ("publicKeys",), list(ring.others) or None)
        return with_value(before | {"issuer": issuer}, ("accepted",), accepted or None)


class _AggregatorCa(KeyKind):
    """A key is a certificate in PEM, followed by its private key."""

    name, title, field = bundle.AGGREGATOR, "aggregator CA", ("certificates", "aggregatorCaGeneration")
    document, settings = v1_14.AGGREGATOR_CA, ("cluster.aggregatorCA",)
    _END = "-----END CERTIFICATE-----\n"

    def generate(self, now: datetime) -> str:
        pair = credentials.new_ca(self.name, now)
        return _decoded(pair.crt) + _decoded(pair.key)

    def verifier(self, key: str) -> str:
        return key.rpartition(self._END)[0] + self._END

    def _private(self, key: str) -> str:
        return key.rpartition(self._END)[2]

    def _from_settings(self, *values: Any) -> Keyring | None:
        crt, key = dig(values[0], "crt"), dig(values[0], "key")
        return Keyring(self, _decoded(crt) + _decoded(key)) if crt and key else None

    def _to_settings(self, key: str) -> tuple[Any, ...]:
        return ({"crt": to_base64(self.verifier(key)), "key": to_base64(self._private(key))},)

    def _from_document(self, document: Document) -> Keyring | None:
        crt, key = dig(document, "issuingCA", "cert"), dig(document, "issuingCA", "key")
        others = tuple(map(_pem, document.get("acceptedCAs") or ()))
        return Keyring(self, _pem(crt) + _pem(key), others) if crt and key else None

    def _to_document(self, ring: Keyring, before: Document, endpoint: str) -> Document:
        issuer = {"cert": self.verifier(ring.current), "key": self._private(ring.current)}
        return with_value(before | {"issuingCA": issuer}, ("acceptedCAs",), list(ring.others) or None)


SECRETS_KEY, SERVICE_ACCOUNT_KEY, AGGREGATOR_CA = _SecretsKey(), _ServiceAccountKey(), _AggregatorCa()
KINDS: dict[str, KeyKind] = {kind.name: kind for kind in (SECRETS_KEY, SERVICE_ACCOUNT_KEY, AGGREGATOR_CA)}


def bundle_with(secrets: str, keys: Mapping[str, str]) -> str:
    """Returns the bundle with these keys, by kind. A new key for Secrets also takes the place of an AES-CBC key."""
    for name, key in keys.items():
        secrets = KINDS[name].into_bundle(secrets, key)
    return secrets


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _pem(text: object) -> str:
    return str(text).strip() + "\n"


def _decoded(value: object) -> str:
    return _pem(base64.b64decode(str(value)).decode(errors="replace"))
