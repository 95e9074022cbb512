"""Finds out how the OpenStack provider reaches its cloud, so that Talostack's own calls go the same way.

The provider's settings come first, then the OS_* variables, then the cloud's entry in clouds.yaml.
"""

import json
import os
import re
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_snake

from talostack.clients import http
from talostack.clients.secret_files import path_of, secret_descriptor
from talostack.spec import documents
from talostack.spec.documents import dig
from talostack.spec.problems import Invalid

# The provider's name for a setting, its variable, and its key in clouds.yaml.
_SOURCES = {
    "cloud": ("OS_CLOUD", None),
    "region": ("OS_REGION_NAME", None),
    "endpointType": ("OS_ENDPOINT_TYPE", None),
    "insecure": ("OS_INSECURE", None),
    "cacertFile": ("OS_CACERT", "cacert"),
    "cert": ("OS_CERT", "cert"),
    "key": ("OS_KEY", "key"),
}
_ENDPOINT_OR_CREDENTIAL = ("authUrl", "applicationCredentialId", "applicationCredentialName")
# With any of these, the provider does not sign in by the environment alone. None of them is a secret.
_USER_SETTINGS = (*_ENDPOINT_OR_CREDENTIAL, "userName", "userId")
# With any of these and no entry of clouds.yaml, the provider may sign in to another project than the environment.
PROJECT_SETTINGS = (*_ENDPOINT_OR_CREDENTIAL, "tenantId", "tenantName", "token")
# Every setting of a login.
LOGIN_SETTINGS = (
    *dict.fromkeys((*_USER_SETTINGS, *PROJECT_SETTINGS)),
    *("password", "applicationCredentialSecret", "domainId", "domainName"),
    *("userDomainId", "userDomainName", "projectDomainId", "projectDomainName"),
)
NAMES = (*_SOURCES, *_USER_SETTINGS, "endpointOverrides")
_FEDERATED = re.compile("oidc|saml|adfs|kerberos|websso|oauth", re.IGNORECASE)
_OVERRIDDEN_TYPES = {"volumev3": "block-storage", "octavia": "load-balancer"}


@dataclass(frozen=True, repr=False)
class CloudSettings:
    own: Mapping[str, Any] = field(default_factory=dict)
    """The provider's settings, by the keys in NAMES."""
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ)
    folder: Path = field(default_factory=Path)
    """Where the provider runs, and looks first for a clouds.yaml."""

    def _setting(self, name: str) -> str:
        variable, key = _SOURCES[name]
        if self.own.get(name) not in (None, ""):
            return str(self.own[name])
        return self.environment.get(variable) or (str(dig(self.entry, key) or "") if key else "")

    @cached_property
    def entry(self) -> Any:
        """The cloud's entry in clouds.yaml, merged over its profile, and under secure.yaml and its region's values."""
        if not (cloud := self._setting("cloud")):
            return None
        listed = dig(_file(self.folder, "clouds", self.environment.get("OS_CLIENT_CONFIG_FILE")), "clouds", cloud)
        if profile := dig(listed, "profile") or dig(listed, "cloud"):
            listed = _merged(dig(_file(self.folder, "clouds-public"), "public-clouds", profile), listed)
        whole = _merged(listed, dig(_file(self.folder, "secure"), "clouds", cloud))
        regions = (each for each in dig(whole, "regions") or () if dig(each, "name") == self._setting("region"))
        return _merged(whole, dig(next(regions, None), "values"))

    @property
    def cloud(self) -> str:
        return self._setting("cloud")

    @property
    def region(self) -> str:
        return self._setting("region") or str(dig(self.entry, "region_name") or "")

    @property
    def variables(self) -> dict[str, str]:
        """The provider's own settings as OS_* variables. A login's variable follows from the setting's name."""
        names = {name: f"OS_{to_snake(name).replace('user_name', 'username').upper()}" for name in LOGIN_SETTINGS}
        names |= {name: variable for name, (variable, _) in _SOURCES.items()}
        return {variable: str(self.own[name]) for name, variable in names.items() if self.own.get(name)}

    @property
    def has_own_login(self) -> bool:
        """Whether the provider signs in by its own settings, and not by clouds.yaml or the environment."""
        return not self.cloud and any(self.own.get(name) for name in _USER_SETTINGS)

    def require_known_login(self) -> None:
        """Refuses a federated login, for which the provider would send Keystone another service's password."""
        kind = str((dig(self.entry, "auth_type") if self.cloud else self.environment.get("OS_AUTH_TYPE")) or "")
        # The provider prefers these credentials, whatever the type says.
        proofs = ("token", "auth_token", "application_credential_secret")
        has_proof = any(dig(self.entry, "auth", each) or self.environment.get(f"OS_{each.upper()}") for each in proofs)
        if _FEDERATED.search(kind) and not (has_proof or self.has_own_login):
            where = f"the auth_type of '{self.cloud}' in clouds.yaml" if self.cloud else "OS_AUTH_TYPE"
            raise Invalid(
                f"{where} is {kind}, and the OpenStack provider cannot sign in that way",
                "Make a credential with `openstack application credential create`, and sign in with that",
            )

    def private_ca(self) -> str | None:
        return self._pem("cacertFile", "the cloud's CA")

    def _pem(self, name: str, what: str) -> str | None:
        given = self._setting(name)
        if not given or "-----BEGIN" in given:
            return given or None
        try:
            with http.failing_as(f"reading {what}"):
                return documents.decode((self.folder / Path(given).expanduser()).read_bytes())
        except Invalid as invalid:
            raise http.HttpError(f"reading {what}: {invalid.cause}. {invalid.fix}") from None

    def tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if (ca := self.private_ca()) is not None:
            with http.failing_as("reading the cloud's CA"):
                context.load_verify_locations(cadata=ca.encode("ascii", "ignore").decode())
        what = "the cloud's client certificate"
        if (crt := self._pem("cert", what)) and (key := self._pem("key", what)):
            with http.failing_as(f"reading {what}"), secret_descriptor(crt) as first, secret_descriptor(key) as second:
                context.load_cert_chain(path_of(first), path_of(second), password=lambda: "")
        if self._is_insecure():
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    def _is_insecure(self) -> bool:
        if given := self._setting("insecure"):
            return given.lower() in ("1", "t", "true")
        return str(dig(self.entry, "verify")).lower() in ("false", "no", "n", "off")

    def catalog(self, services: Iterable[Any], region: str | None) -> dict[str, str]:
        """Returns each service's URL by its type. Like the provider, it takes the first endpoint that fits."""
        interface = (self._setting("endpointType") or "public").removesuffix("URL")
        found: dict[str, str] = {}
        for service in services:
            for endpoint in service["endpoints"]:
                if endpoint["interface"] == interface and region in (None, "", endpoint["region"]):
                    found.setdefault(service["type"], endpoint["url"])
        given = self.own.get("endpointOverrides") or {}
        for name, target in (json.loads(given) if isinstance(given, str) else given).items():
            # An override is a URL, or another of the catalog's types.
            if url := target if "://" in target else found.get(target):
                found[_OVERRIDDEN_TYPES.get(name, name)] = url
        return found


def _file(first: Path, stem: str, named: str | None = None) -> Any:
    folders = [first, Path.home() / ".config/openstack", Path("/etc/openstack")]
    usual = (folder / f"{stem}.{ending}" for ending in ("yaml", "yml") for folder in folders)
    for file in (*([first / named] if named else []), *usual):
        try:
            return documents.load(documents.decode(file.read_bytes()))[0]
        except (OSError, Invalid, IndexError):
            continue
    return None


def _merged(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merged(under.get(key), value) for key, value in over.items()}
    return under if over in (None, "") else over
