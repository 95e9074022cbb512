"""Checks that the cloud controller and Cinder CSI fit their cluster and their cloud."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from talostack.addons.inputs import CLUSTER
from talostack.addons.openstack.inputs import CloudSettings
from talostack.addons.openstack.rules import values
from talostack.addons.openstack.rules import values as rules_values
from talostack.addons.rules.objects import Manifest, full_name, is_ours
from talostack.machineconfig import labels
from talostack.machineconfig.traits import Traits
from talostack.spec.documents import dig
from talostack.spec.problems import Problem, suggest


def cloud_controller_problems(traits: Traits) -> Iterator[Problem]:
    if not traits.external_cloud_provider:
        cause = "its nodes do not wait for a cloud controller, which therefore would not initialise them"
        yield Problem(CLUSTER, cause, "Set the cluster's kubernetes.externalCloudProvider")
    if len(traits.outside_cloud) == traits.nodes:
        yield Problem(CLUSTER, "none of its nodes is an OpenStack server", "Do without this add-on")
    elif traits.outside_cloud:
        cause = f"Nova does not know {', '.join(traits.outside_cloud)}, so the controller would leave them tainted"
        yield Problem(CLUSTER, cause, "Patch their cluster.externalCloudProvider.enabled to false", warning=True)


def member_problems(traits: Traits) -> Iterator[Problem]:
    if traits.has_no_members:
        cause = "every node is labelled to stay out of load balancers, so no Service would get one"
        fix = f"Patch the control planes' machine.nodeLabels with {labels.NOT_BALANCED}: 'false'"
        yield Problem(CLUSTER, cause, fix, warning=True)


def octavia_problems(wanted: bool | None, *, is_on_already: bool) -> Iterator[Problem]:
    """Yields the problems of a cloud without Octavia. A controller that expects it exits, and initialises no node."""
    path, cause = ("loadBalancers",), "the catalog has no load-balancer service for this region"
    if wanted is None:
        yield Problem(path, f"{cause}, so Services get no load balancers", "Set it to false", warning=True)
    elif wanted:
        # If the setting is on already, an error would only stop the program from repairing the cluster.
        yield Problem(path, f"{cause}, so the controller cannot start", "Set it to false", warning=is_on_already)


def held_credential_problems(secret: dict[str, Any], credential_id: str) -> Iterator[Problem]:
    """Refuses a new credential under the brake. The pods would keep the old one, and the engine would delete it."""
    if credential_id != rules_values.setting_in(secret, rules_values.CREDENTIAL_ID):
        yield Problem(("credential",), "the brake is on, and this change cannot wait", "Release it, or put this back")


def zone_problems(wanted: str | None, compute: Collection[str], volume: Collection[str]) -> Iterator[Problem]:
    """Checks `volumeZone`. Without it, the driver asks Cinder for a zone with the name of the node's Nova zone."""
    path, choices = ("volumeZone",), ", ".join(sorted(volume))
    if not volume:
        yield Problem(path, "Cinder has no available zone", "See `openstack availability zone list --volume`")
    elif wanted and wanted not in volume:
        cause = "that is a compute zone, and Cinder has its own" if wanted in compute else "Cinder has no such zone"
        yield Problem(path, cause, suggest(wanted, volume))
    elif not wanted and (unmatched := sorted(set(compute) - set(volume))):
        cause = f"Cinder has no zone named {' or '.join(unmatched)}, so claims of nodes there would never bind"
        yield Problem(path, cause, f"Set it to one of: {choices}", warning=len(unmatched) < len(compute))


@dataclass(frozen=True)
class PulumiAccess:
    is_insecure: bool
    has_client_certificate: bool
    nova_url: str | None


def access_warnings(access: PulumiAccess, settings: CloudSettings, pods_nova_url: str | None) -> Iterator[Problem]:
    """Warns of each way in which Pulumi reaches the cloud that the pods do not inherit.

    These are not errors, because pods may need less than Pulumi's machine. Setting the key to any value ends its
    warning.
    """

    def unless_set(key: str, cause: str, fix: str) -> Iterator[Problem]:
        if key not in settings.cloud_config.get("Global", {}):
            yield Problem(("cloudConfig", "Global", key), cause, fix, warning=True)

    if access.is_insecure and not settings.ca_certificate:
        cause = "Pulumi does not verify the cloud's certificate, and the pods will"
        yield from unless_set("tls-insecure", cause, "Give the cloud's CA as caCertificate, or set this")
    if access.has_client_certificate:
        cause = "Pulumi shows the cloud a client certificate, and the pods have none"
        yield from unless_set("cert-file", cause, "If they need one, mount it with values, and set this and key-file")
    if access.nova_url != pods_nova_url:
        cause = f"Pulumi reaches Nova at {access.nova_url}, and the pods will use the public endpoints"
        yield from unless_set("os-endpoint-type", cause, "Set this to public or internal, and for internal authUrl too")


def other_default_classes(wanted: Manifest, classes: Sequence[Manifest]) -> Iterator[Problem]:
    """Refuses a second default class. The newest default wins, so ours would take over the user's claims."""
    if not _is_default(wanted) or any(is_ours(each) and _is_default(each) for each in classes):
        return
    for each in filter(_is_default, classes):
        cause = f"the storage class {full_name(each)} is the cluster's default"
        fix = f"Set this to false, or take the annotation {values.DEFAULT_CLASS} off that class"
        yield Problem(("defaultClass",), cause, fix)


def _is_default(storage_class: Manifest) -> bool:
    return bool(dig(storage_class, "metadata", "annotations", values.DEFAULT_CLASS) == "true")
