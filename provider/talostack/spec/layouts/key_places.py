"""The places of Kubernetes's CA and encryption keys in the documents of contract 1.14."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from talostack.spec.documents import Document, dig
from talostack.spec.layouts.forms import KEY_PAIR, Reshaped, items, to_base64, to_pem
from talostack.spec.layouts.layout import Place, is_worker

_ACCEPTED = ("acceptedCAs",)
# Talos names the two keys of a bundle like this, and a key's name is stored with all that it has encrypted.
OLDER_KEY, KEY = "key1", "key2"


def _accepted(kind: str | None, documents: Sequence[Any]) -> list[Any]:
    return items(next(iter(Place(kind, _ACCEPTED).read(documents)), None))


def _accepts_issuer_first(kind: str | None, documents: Sequence[Any]) -> bool:
    """Talos does not refuse an issuing CA in a worker's document, so one that is there has to be seen."""
    return is_worker(documents) and not any(Place(kind, ("issuingCA",)).read(documents))


@dataclass(frozen=True)
class IssuingCa(Reshaped):
    """A worker's document has no issuing CA. It accepts that CA first, as in Talos's own rotation."""

    def load(self, documents: Sequence[Any]) -> Any:
        if _accepts_issuer_first(self.kind, documents):
            return next(({"crt": to_base64(pem), "key": ""} for pem in _accepted(self.kind, documents)), None)
        pair = self.written(documents)
        return KEY_PAIR.to_old(pair) if pair else None

    def store(self, documents: list[Document], value: Any) -> list[Document]:
        if not is_worker(documents):
            return self.as_written.write(documents, KEY_PAIR.to_new(value) if value else None)
        first = [to_pem(dig(value, "crt"))] if value else []
        others = _accepted(self.kind, documents)[_accepts_issuer_first(self.kind, documents) :]
        return Place(self.kind, _ACCEPTED).write(self.as_written.write(documents, None), [*first, *others] or None)


@dataclass(frozen=True)
class OtherCas(Reshaped):
    def load(self, documents: Sequence[Any]) -> Any:
        others = _accepted(self.kind, documents)[_accepts_issuer_first(self.kind, documents) :]
        return [{"crt": to_base64(pem)} for pem in others] or None

    def store(self, documents: list[Document], value: Any) -> list[Document]:
        issuer = _accepted(self.kind, documents)[: _accepts_issuer_first(self.kind, documents)]
        others = [to_pem(dig(each, "crt")) for each in items(value)]
        return self.as_written.write(documents, [*issuer, *others] or None)


@dataclass(frozen=True)
class EncryptionKey(Reshaped):
    """One of the bundle's two keys, in the API server's own EncryptionConfiguration.

    talosctl writes both as secretbox keys, so only the name tells the older one.
    """

    name: str = field(kw_only=True)

    def load(self, documents: Sequence[Any]) -> Any:
        return dig(self._key_in(self.written(documents)), "secret")

    def store(self, documents: list[Document], value: Any) -> list[Document]:
        config = copy.deepcopy(self.written(documents)) or {}
        key = self._key_in(config)
        if key and value:
            key["secret"] = value
        elif key:
            providers = _providers(config)
            for provider in list(providers):
                if key in (keys := _keys(provider)):
                    keys.remove(key)
                    if not keys:
                        providers.remove(provider)
        elif value:
            # The last provider only decrypts, unless it is the only one.
            _providers(config, create=True).append({"secretbox": {"keys": [{"name": self.name, "secret": value}]}})
        else:
            return documents
        return self.as_written.write(documents, config)

    def _key_in(self, config: Any) -> Any:
        keys = (key for provider in _providers(config) for key in _keys(provider))
        return next((key for key in keys if (dig(key, "name") == OLDER_KEY) == (self.name == OLDER_KEY)), None)


def has_only_usual_key(config: Any) -> bool:
    """Returns whether Secrets have one key, with the cipher and the name that Talos gives a bundle's."""
    providers = _providers(config)
    if providers and dig(providers[-1], "identity") is not None:
        providers = providers[:-1]
    return [[dig(key, "name") for key in items(dig(each, "secretbox", "keys"))] for each in providers] == [[KEY]]


def _providers(config: Any, *, create: bool = False) -> list[Any]:
    """Returns the list of the providers that encrypt Secrets, which is a part of the config."""
    for each in items(dig(config, "resources")):
        if "secrets" in items(dig(each, "resources")) and isinstance(each.get("providers"), list):
            return items(each["providers"])
    providers: list[Any] = []
    if create:
        config["resources"] = [{"providers": providers, "resources": ["secrets"]}, *items(config.get("resources"))]
    return providers


def _keys(provider: Any) -> list[Any]:
    return items(dig(provider, "secretbox", "keys") or dig(provider, "aescbc", "keys"))
