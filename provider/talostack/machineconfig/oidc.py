"""The API server's OpenID Connect settings: flags beside `cluster.apiServer`, or else a document."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from talostack.machineconfig.checks.flaws import Flaw
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.diff import Change
from talostack.spec.digest import short_digest
from talostack.spec.documents import Document, dig, with_value
from talostack.spec.layouts import lookup
from talostack.spec.layouts.v1_14 import API_SERVER, AUTHENTICATION
from talostack.spec.oidc import OIDC, Oidc
from talostack.spec.problems import Problem

_FLAGS, _VOLUMES, _FILES = "cluster.apiServer.extraArgs", "cluster.apiServer.extraVolumes", "machine.files"
_JWT = ("configuration", "jwt")
_CA_FOLDER = "/var/lib/talostack/oidc"
# The flags accept only RS256 by default, and the document all of these.
_ALGORITHMS = "RS256,RS384,RS512,ES256,ES384,ES512,PS256,PS384,PS512"


class Issuer(NamedTuple):
    url: str
    audience: str
    algorithm: str = "RS256"
    """One that the API server accepts from it."""


def with_oidc(config: MachineConfig, oidc: Oidc) -> MachineConfig:
    """Adds the settings to a control plane's patched config. What a patch has set stays, for `conflicts` to find."""
    if config.of_kind(API_SERVER):
        return MachineConfig([_with_issuer(each, oidc) for each in config.documents])
    values: dict[str, Any] = {_FLAGS: {"oidc-signing-algs": _ALGORITHMS} | _flags(oidc) | (config.get(_FLAGS) or {})}
    if oidc.ca:
        file = {"path": _ca_path(oidc.ca), "content": oidc.ca, "permissions": 0o644, "op": "create"}
        volume = {"hostPath": _CA_FOLDER, "mountPath": _CA_FOLDER, "readonly": True}
        values |= {_FILES: _including(config.get(_FILES), file), _VOLUMES: _including(config.get(_VOLUMES), volume)}
    return config.with_values(values)


def _including(items: list[Any] | None, item: Any) -> list[Any]:
    return items if items and item in items else [*(items or ()), item]


def _ca_path(ca: str) -> str:
    """Each CA has its own file, so that the previous flags find the previous CA without another reboot."""
    return f"{_CA_FOLDER}/{short_digest(ca)}.crt"


def _flags(oidc: Oidc) -> dict[str, str]:
    flags = {
        "oidc-issuer-url": oidc.issuer_url,
        "oidc-client-id": oidc.client_id,
        "oidc-username-claim": oidc.username_claim,
        "oidc-username-prefix": oidc.username_prefix,
        "oidc-groups-claim": oidc.groups_claim,
        "oidc-groups-prefix": oidc.groups_prefix,
        "oidc-required-claim": next((f"{name}={value}" for name, value in oidc.required_claims.items()), None),
        "oidc-ca-file": oidc.ca and _ca_path(oidc.ca),
    }
    return {name: value for name, value in flags.items() if value}


def _authenticator(oidc: Oidc) -> dict[str, Any]:
    rules = [{"claim": name, "requiredValue": value} for name, value in sorted(oidc.required_claims.items())]
    issuer = {"url": oidc.issuer_url, "audiences": [oidc.client_id]}
    return {
        "issuer": issuer | ({"certificateAuthority": oidc.ca} if oidc.ca else {}),
        "claimMappings": {
            "username": {"claim": oidc.username_claim, "prefix": oidc.username_prefix},
            "groups": {"claim": oidc.groups_claim, "prefix": oidc.groups_prefix},
        },
    } | ({"claimValidationRules": rules} if rules else {})


def _with_issuer(document: Document, oidc: Oidc) -> Document:
    """Other issuers stay beside this one."""
    given = dig(document, *_JWT) or []
    if document.get("kind") != AUTHENTICATION or any(dig(each, "issuer", "url") == oidc.issuer_url for each in given):
        return document
    return with_value(document, _JWT, [*given, _authenticator(oidc)])


def _authenticators(config: MachineConfig) -> list[Any]:
    return [each for document in config.of_kind(AUTHENTICATION) for each in dig(document, *_JWT) or ()]


def conflicts(config: MachineConfig, oidc: Oidc) -> Iterator[Flaw]:
    """Yields what patches have put into a control plane's rendered config that would defeat the input."""
    fix = "Take that out of the patch, or leave kubernetes.oidc out"
    if config.of_kind(API_SERVER):
        if _authenticator(oidc) not in _authenticators(config):
            yield Flaw("it has other settings for the issuer of kubernetes.oidc", fix, ((AUTHENTICATION,),))
        return
    given = config.get(_FLAGS) or {}
    for flag, value in (_flags(oidc) | {"authentication-config": None}).items():
        if given.get(flag) != value:
            yield Flaw(f"its flag {flag} conflicts with kubernetes.oidc", fix, ((*lookup.split(_FLAGS), flag),))


def unsupported(config: MachineConfig, oidc: Oidc) -> Iterator[Problem]:
    """Yields the inputs that the config's format cannot hold."""
    if len(oidc.required_claims) > 1 and not config.of_kind(API_SERVER):
        cause = f"it has {len(oidc.required_claims)} claims, and a config contract before v1.14 can require only one"
        yield Problem((*OIDC, "requiredClaims"), cause, "Keep one, and let `bindings` limit who has rights")


def issuers(config: MachineConfig) -> list[Issuer]:
    """Returns the issuers whose tokens the API server accepts, whether the input or a patch names them."""
    if config.of_kind(API_SERVER):
        given = [dig(each, "issuer") for each in _authenticators(config)]
        return [Issuer(str(dig(each, "url")), str(next(iter(dig(each, "audiences") or ()), ""))) for each in given]
    flags = config.get(_FLAGS) or {}
    url, algorithms = flags.get("oidc-issuer-url"), str(flags.get("oidc-signing-algs") or _ALGORITHMS)
    return [Issuer(str(url), str(flags.get("oidc-client-id")), algorithms.split(",")[0])] if url else []


def is_changed(changes: Iterable[Change]) -> bool:
    prefixes = (f"{_FLAGS}.oidc-", ".".join((AUTHENTICATION, *_JWT)))
    return any(change.path.startswith(prefixes) for change in changes)
