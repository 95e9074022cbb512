"""init's look at the cloud. It signs in by itself, so that a first file needs no Pulumi."""

from collections.abc import Callable
from pathlib import Path

from talostack.errors import TalostackError
from talostack.machineconfig.redact import is_distinctive, scrub
from talostack.project import files, settings
from talostack.project.files import CLUSTER_FILE, SECRETS_FILE, Files
from talostack.sources.openstack.client import ambient_login
from talostack.sources.openstack.client.cloud_settings import CloudSettings
from talostack.sources.openstack.client.offers import Offers
from talostack.sources.openstack.commands import credential
from talostack.sources.openstack.rules import layout, project
from talostack.spec.problems import Invalid


def fitted(say: Callable[[str], None]) -> layout.Layout | None:
    """None without a credential, or if the cloud cannot be read."""
    variables = settings.cloud_variables(_declared_cloud())
    if not variables.keys() & {"OS_CLOUD", "OS_AUTH_URL"}:
        return None
    secrets = [value for name in settings.SECRET_VARIABLES if is_distinctive(value := variables.get(name, ""))]
    try:
        with credential.only(variables):
            found = layout.fit(_signed_in(say).offer())
    except (TalostackError, Invalid, layout.Unreadable) as error:
        cause = f"{error.cause}. {error.fix}" if isinstance(error, Invalid) else str(error)
        say(
            f"warning: The cloud cannot be read: {scrub(cause, secrets).rstrip('.')}. So {CLUSTER_FILE} is only an "
            "example. To try again, delete it and run `talostack init`."
        )
        return None
    for warning in found.warnings:
        say(f"warning: {warning}")
    return found


def _declared_cloud() -> settings.Cloud:
    path, secret = Path(SECRETS_FILE), set[tuple[str | int, ...]]()
    given = files.read_mapping(path, may_be_empty=True)[0] if path.exists() else {}
    merged = files.merge({}, {"cloud": given.get("cloud")}, (), secret)
    return Files(path, merged, frozenset(secret), files.installed()).settings.cloud


def _signed_in(say: Callable[[str], None]) -> Offers:
    cloud = CloudSettings()
    cloud.require_known_login()
    say("Reading the cloud...")
    token = ambient_login.token(cloud)
    own = project.of_login({"projectId": token.project.id, "region": cloud.region, "serviceCatalogs": token.services})
    if not (catalog := cloud.catalog(token.services, own.region)).keys() >= {"compute", "network"}:
        raise Invalid(f"the catalog lacks Nova or Neutron in the region '{own.region}'", "Check the region")
    return Offers(token.id, own.id, catalog, cloud.tls())
