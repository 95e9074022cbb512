"""The two sections that only the command reads: where the state is, and how to sign in to the cloud."""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from talostack.errors import BadInput
from talostack.machineconfig.redact import is_distinctive
from talostack.spec import fields
from talostack.spec.model import Model


class State(Model):
    """Where Pulumi keeps its state."""

    backend: fields.Text | None = None
    """Any Pulumi backend's URL, such as s3://bucket or postgres://host/database. By default a local folder."""
    passphrase: fields.Verbatim | None = None
    """Encrypts the secrets in the state. Allowed only in secrets.yaml."""
    secrets_provider: fields.Text | None = None
    """A Pulumi secrets provider, such as hashivault://key, in place of a passphrase. Fixed at creation."""


class Cloud(Model):
    """The OpenStack credential. Without it, the command uses OS_CLOUD or an openrc's variables."""

    name: fields.Text | None = None
    """An entry of clouds.yaml."""
    auth_url: fields.Text | None = None
    region: fields.Text | None = None
    application_credential_id: fields.Text | None = None
    application_credential_secret: fields.Verbatim | None = None
    username: fields.Text | None = None
    password: fields.Verbatim | None = None
    user_domain_name: fields.Text | None = None
    project_name: fields.Text | None = None
    project_domain_name: fields.Text | None = None
    ca_file: fields.Text | None = None


class Settings(Model):
    state: State = State()
    cloud: Cloud = Cloud()


SECRET_ONLY = (("state", "passphrase"), ("cloud", "password"), ("cloud", "applicationCredentialSecret"))
_SECRET_VARIABLES = (
    "OS_PASSWORD",
    "OS_APPLICATION_CREDENTIAL_SECRET",
    "OS_TOKEN",
    "PULUMI_CONFIG_PASSPHRASE",
    "TALOSTACK_BACKUP_PASSPHRASE",
    "AWS_SECRET_ACCESS_KEY",
)
_BACKENDS = ("file", "s3", "gs", "azblob", "postgres", "https", "http")
_SECRET_PARAMETER = re.compile(r"password|secret|token|^sig$", re.IGNORECASE)
_IRREGULAR = {"name": "OS_CLOUD", "region": "OS_REGION_NAME", "ca_file": "OS_CACERT"}


def checked_backend(text: str) -> str:
    """Returns the URL, if its scheme is known. Pulumi takes any other for Pulumi Cloud, and sends a token there."""
    url = text.removeprefix("\ufeff").strip()
    scheme, _, rest = url.partition("://")
    if scheme not in _BACKENDS or not rest or not url.isprintable():
        raise BadInput(
            "URL: it is not that of a Pulumi backend. Give one line that starts with file://, s3://, gs://, azblob://, "
            "postgres:// or https://."
        )
    return url


def absolute_backend(url: str, folder: Path) -> str:
    """Returns the URL with a relative path made absolute, because Pulumi does not run in the user's folder."""
    is_relative = url.startswith("file://") and not url.startswith(("file:///", "file://~"))
    return f"file://{(folder / url.removeprefix('file://')).absolute()}" if is_relative else url


def backend_secrets(url: str) -> list[str]:
    """Returns the passwords and tokens in the URL, also one that should have been percent-encoded."""
    rest = url.partition("://")[2]
    login = "" if url.startswith("file://") else rest.rpartition("@")[0].partition(":")[2]
    given = [value for name, value in parse_qsl(rest.partition("?")[2]) if _SECRET_PARAMETER.search(name)]
    return list(filter(None, (login, unquote(login), *given)))


def is_secret(url: str) -> bool:
    """Whether the URL belongs in secrets.yaml. This holds for every URL that is refused in cluster.yaml."""
    return bool(backend_secrets(url) or has_password(url))


def has_password(url: str) -> bool:
    return bool(re.search(r"://[^/@]*:[^/]*@|password=", url))


def cloud_variables(cloud: Cloud, environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Returns all the OS_* variables. A credential in the files is never mixed with one in the environment."""
    given = {_IRREGULAR.get(name, f"OS_{name.upper()}"): value for name, value in cloud if value}
    if cloud.ca_file:
        given["OS_CACERT"] = str((folder / Path(cloud.ca_file).expanduser()).absolute())
    ambient = openstack_variables(environment)
    if cloud.name or cloud.auth_url:
        ambient = {name: value for name, value in ambient.items() if name in ("OS_CLIENT_CONFIG_FILE", "OS_CACERT")}
    if cloud.application_credential_id:
        given["OS_AUTH_TYPE"] = "v3applicationcredential"
    return ambient | given


def openstack_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith("OS_") and name.isidentifier()}


def has_credential(environment: Mapping[str, str]) -> bool:
    return "OS_CLOUD" in environment or "OS_AUTH_URL" in environment


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    """Returns the variables' secrets, to hide in messages. A short one is left out: it would match ordinary words."""
    return [value for name in _SECRET_VARIABLES if is_distinctive(value := environment.get(name, ""))]
