"""The cluster.yaml that `talostack init` writes. It signs in without the provider, so that init needs no Pulumi."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from talostack.errors import TalostackError
from talostack.machineconfig.redact import scrub
from talostack.project import files, settings
from talostack.project.files import CLUSTER_FILE
from talostack.sources.openstack.client import ambient_login
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.client.cloud_settings import CloudSettings
from talostack.sources.openstack.client.offers import read_offer
from talostack.sources.openstack.rules import layout, project
from talostack.sources.openstack.rules.layout import POOL, VERSIONS, Layout
from talostack.spec import documents
from talostack.spec.problems import Invalid

_EXAMPLE = Layout(
    {"externalNetwork": "public"}, {"count": 3, "flavor": "m1.medium"}, {"count": 2, "flavor": "m1.large"}
)


_HINTS = {
    "externalNetwork": "from `openstack network list --external`",
    "flavor": "from `openstack flavor list`",
    "network": "fixed at creation",
    "nodeFloatingIps": "the quota has too few for each control plane; fixed at creation",
    "api": "the cloud lets no port hold a second address",
    "bootVolume": "the flavor has no disk that is large enough",
    "antiAffinity": "the quota has no room for a server group",
}


_CLUSTER = """\
# Edit this file, then run `talostack plan` and `talostack converge`. Secrets go in secrets.yaml.
name: {name}

talos:
  version: {talos[version]}
  # extensions: [siderolabs/qemu-guest-agent]
  # configPatches:
  #   - machine: {{sysctls: {{vm.max_map_count: "262144"}}}}

kubernetes:
  version: {kubernetes[version]}
{scheduling}  # cni: none                   # to install your own, such as Cilium below

openstack:
{openstack}
  allow:
    talos: [CHANGE-ME]          # the addresses that you run talostack from, such as 203.0.113.7/32
    # kubernetes: [0.0.0.0/0]   # who else may reach the Kubernetes API

controlPlane:
{control_plane}
  # Only if this machine cannot reach a node that has no config yet, as on a tailnet. It puts the keys of the
  # cluster's CAs in the servers' user data, where the cloud's admins and the cluster's pods can read them.
  # exposeKeysInUserData: true
  # On bare metal, leave out `openstack` and the lines above, and give:
  # vip: {{address: 192.0.2.10}}
  # machines:
  #   rack-a: {{address: 192.0.2.11, installDisk: /dev/sda}}

workers:
  {pool}:
{workers}
    # repair: {{rebuild: true}}   # replace a dead node that a reboot does not cure, and lose its local data

# `talostack watch` reboots a node that has been dead for this long.
repair:
  after: 5m

# rollout:
#   windows:                    # reboots and removals start only within these
#     - {{cron: "0 2 * * sat", duration: 4h}}

# The state is in .talostack/ unless you name a Pulumi backend, here or, with a password, in secrets.yaml.
# Once the cluster exists, use `talostack move-state` for that.
# state:
#   backend: s3://bucket/prefix

# Add-ons. Each does nothing until you fill its section in.
"""


def layout_for_cloud(folder: Path, environment: Mapping[str, str], log: Callable[[str], None]) -> Layout | None:
    """Returns a layout that fits the cloud. None without a credential, or if the cloud cannot be read."""
    variables = settings.cloud_variables(files.cloud_in_secrets(folder), environment, folder)
    if not settings.has_credential(variables):
        return None
    try:
        found = layout.fit(read_offer(_signed_in(CloudSettings(environment=variables, folder=folder), log)))
    except (TalostackError, Invalid, layout.Unreadable) as error:
        cause = f"{error.cause}. {error.fix}" if isinstance(error, Invalid) else str(error)
        log(
            f"warning: The cloud cannot be read: {scrub(cause, settings.secrets_in(variables)).rstrip('.')}. So "
            f"{CLUSTER_FILE} is only an example. To try again, delete it and run `talostack init`."
        )
        return None
    for warning in found.warnings:
        log(f"warning: {warning}")
    return found


def _signed_in(cloud: CloudSettings, log: Callable[[str], None]) -> Cloud:
    cloud.require_known_login()
    log("Reading the cloud...")
    token = ambient_login.token(cloud)
    own = project.of_login({"projectId": token.project.id, "region": cloud.region, "serviceCatalogs": token.services})
    if not (catalog := cloud.catalog(token.services, own.region)).keys() >= {"compute", "network"}:
        raise Invalid(f"the catalog lacks Nova or Neutron in the region '{own.region}'", "Check the region")
    return Cloud(token.id, own.id, catalog, cloud.tls())


def declaration(name: str, fitted: Layout | None) -> str:
    """Returns the text of a cluster.yaml with that layout, or else with an example."""
    layout = fitted or _EXAMPLE
    return _CLUSTER.format(
        name=_inline(name),
        scheduling="" if layout.workers["count"] else "  scheduleOnControlPlanes: true # as there is no worker\n",
        openstack=_lines(layout.openstack, "  ", _HINTS),
        control_plane=_lines(layout.control_plane, "  ", _HINTS),
        pool=POOL,
        workers=_lines(layout.workers, "    ", {}),
        **VERSIONS,
    )


def _lines(section: Mapping[str, Any], indent: str, hints: Mapping[str, str]) -> str:
    lines = {key: f"{indent}{key}: {_inline(value)}" for key, value in section.items()}
    return "\n".join(f"{line:31} # {hints[key]}" if key in hints else line for key, line in lines.items())


def _inline(value: Any) -> str:
    """Writes a value as one line of YAML, quoted where needed, because a cloud's names may hold any character."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_inline(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, str) and not re.fullmatch(r"[\w./-]+", value, re.ASCII):
        return json.dumps(value, ensure_ascii=not value.isprintable())
    return documents.dump([value]).splitlines()[0]
