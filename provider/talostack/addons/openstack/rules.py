"""Renders cloud.conf and the charts' values, and checks that the add-ons fit their cluster and their cloud."""

import base64
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from talostack.addons.inputs import CLUSTER, UNKNOWN
from talostack.addons.openstack.inputs import CinderCsiSpec, CloudControllerSpec, CloudSettings
from talostack.addons.rules import (
    NAMESPACE,
    Manifest,
    Upstream,
    full_name,
    is_ours,
    manifest,
    merge_values,
    opaque_secret,
)
from talostack.machineconfig import labels
from talostack.machineconfig.traits import Traits
from talostack.sources.openstack.stored import name_in_cloud
from talostack.spec.digest import short_digest
from talostack.spec.documents import dig
from talostack.spec.problems import Problem, suggest

Sections = dict[str, dict[str, str | None]]
CONTROLLER_SECRET, CINDER_SECRET = "talostack-cloud-controller", "talostack-cinder-csi"
CREDENTIAL_ID = "application-credential-id"
_FOLDER = "/etc/config"
"""Where both charts mount the Secret."""
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_OPENSTACK = "https://kubernetes.github.io/cloud-provider-openstack"
CLOUD_CONTROLLER = Upstream("openstack-cloud-controller-manager", _OPENSTACK, "2.34.2")
CINDER_CSI = Upstream("openstack-cinder-csi", _OPENSTACK, "2.34.3")
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


@dataclass(frozen=True)
class Login:
    auth_url: str
    region: str | None
    ca: str | None
    credential_id: str
    credential_secret: str = field(repr=False)
    proxy: dict[str, str] = field(default_factory=dict, repr=False)
    """The proxy's environment variables."""


@dataclass(frozen=True)
class Installation:
    secret: Manifest = field(repr=False)
    values: dict[str, Any]


def credential_name(cluster: str, cluster_id: str, purpose: str) -> str:
    return UNKNOWN if cluster_id == UNKNOWN else f"talostack-{cluster}-{purpose}-{short_digest(cluster_id)}"


def setting_in(secret: Manifest | None, key: str) -> str | None:
    """Returns a setting from the cloud.conf in one of our Secrets."""
    text = base64.b64decode(dig(secret, "data", "cloud.conf") or "").decode(errors="replace")
    return found[1] if (found := re.search(rf'^{re.escape(key)} = "(.*)"$', text, re.MULTILINE)) else None


def cloud_controller(spec: CloudControllerSpec, login: Login, *, has_octavia: bool = True) -> Installation:
    cluster, provider = spec.cluster, spec.load_balancer_provider
    balances = has_octavia if spec.load_balancers is None else spec.load_balancers
    balancer = {
        "enabled": str(balances).lower(),
        "subnet-id": cluster.subnet_id,
        "floating-network-id": cluster.external_network_id,
        "internal-lb": None if cluster.external_network_id else "true",
        "lb-provider": provider,
        # OVN has no other method.
        "lb-method": "SOURCE_IP_PORT" if provider == "ovn" else None,
        "create-monitor": "true",
        # A group for each Service opens its node ports, and no other port.
        "manage-security-groups": "true",
    }
    secret, annotation = _secret(CONTROLLER_SECRET, login, {"LoadBalancer": balancer}, spec.cloud_config)
    tolerated = ("node.cloudprovider.kubernetes.io/uninitialized", _CONTROL_PLANE)
    ours = {
        # The controller finds its load balancers by this name, among those of the whole project.
        "cluster": {"name": _unique_name(spec)},
        "secret": {"enabled": True, "create": False, "name": secret["metadata"]["name"]},
        "podAnnotations": annotation,
        # The CNI manages routes. Talostack removes Nodes, as the controller would delete those of rebooting machines.
        "enabledControllers": ["cloud-node", "service"] if balances else ["cloud-node"],
        # A node without a CNI is not ready, and the CNI may wait for this controller.
        "tolerations": [{"key": key, "operator": "Exists"} for key in (*tolerated, "node.kubernetes.io/not-ready")],
        # The chart's defaults are host paths that Talos lacks, and cannot create.
        "extraVolumes": [],
        "extraVolumeMounts": [],
        "extraEnv": _proxy_variables(CONTROLLER_SECRET, login),
    }
    return Installation(secret, merge_values(ours, spec.values))


def cinder_csi(spec: CinderCsiSpec, login: Login) -> Installation:
    # Otherwise a volume would be tied to nodes in a compute zone named like its own, and there may be none.
    storage = {"ignore-volume-az": "true" if spec.volume_zone else None}
    secret, annotation = _secret(CINDER_SECRET, login, {"BlockStorage": storage}, spec.cloud_config)
    plugin = {
        # The chart's default is the host's /etc/cacert, which Talos lacks, and cannot create.
        "volumes": [],
        "extraEnv": _proxy_variables(CINDER_SECRET, login),
        "volumeMounts": [{"name": "cloud-config", "mountPath": _FOLDER, "readOnly": True}],
        # Only servers have this label, and nothing else can attach a volume.
        "nodePlugin": {"podAnnotations": annotation, "affinity": _on_nodes_with(labels.PROJECT)},
        # Only this pod detaches volumes, so it needs a node to run on while the workers are drained.
        "controllerPlugin": {
            "podAnnotations": annotation,
            "tolerations": [{"key": _CONTROL_PLANE, "operator": "Exists", "effect": "NoSchedule"}],
            "affinity": _preferably_on_nodes_with(_CONTROL_PLANE),
        },
    }
    ours = {
        "clusterID": _unique_name(spec),
        "secret": {"enabled": True, "create": False, "hostMount": False, "name": secret["metadata"]["name"]},
        "storageClass": {"enabled": False},
        "csi": {"plugin": plugin},
    }
    return Installation(secret, merge_values(ours, spec.values))


def storage_class(spec: CinderCsiSpec) -> Manifest:
    parameters = merge_values({"availability": spec.volume_zone, "type": spec.volume_type})
    return manifest(
        "storage.k8s.io/v1",
        "StorageClass",
        spec.storage_class,
        None,
        metadata={"annotations": {DEFAULT_CLASS: str(spec.default_class).lower()}},
        provisioner="cinder.csi.openstack.org",
        allowVolumeExpansion=True,
        volumeBindingMode="WaitForFirstConsumer",
        **({"parameters": parameters} if parameters else {}),
    )


def _proxy_variables(secret: str, login: Login) -> list[dict[str, Any]] | None:
    """Returns the proxy variables as references to the Secret, because a proxy's URL may hold a password."""
    return [{"name": key, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}} for key in login.proxy] or None


def _on_nodes_with(label: str) -> dict[str, Any]:
    terms = [{"matchExpressions": [{"key": label, "operator": "Exists"}]}]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def _preferably_on_nodes_with(label: str) -> dict[str, Any]:
    term = {"weight": 100, "preference": {"matchExpressions": [{"key": label, "operator": "Exists"}]}}
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}


def _unique_name(spec: CloudControllerSpec | CinderCsiSpec) -> str:
    cluster = spec.cluster
    return UNKNOWN if cluster.cluster_id == UNKNOWN else name_in_cloud(cluster.api.name, cluster.cluster_id)


def _secret(name: str, login: Login, ours: Sections, own: dict[str, Any]) -> tuple[Manifest, dict[str, str]]:
    """Returns the Secret, and an annotation that restarts the pods when it changes. They read it only at start."""
    entries = {"cloud.conf": _cloud_conf(login, ours, own), "ca.crt": login.ca, **login.proxy}
    public = _cloud_conf(replace(login, credential_secret=""), ours, own) + (login.ca or "")
    # The credential's secret salts the digest, so that nobody can guess the proxy's password from it.
    digested = public + (repr((login.proxy, login.credential_secret)) if login.proxy else "")
    annotation = UNKNOWN if UNKNOWN in digested else f"config-{short_digest(digested)}"
    return opaque_secret(name, NAMESPACE, entries), {"talostack.io/cloud-config": annotation}


def _cloud_conf(login: Login, ours: Sections, own: dict[str, Any]) -> str:
    access = {
        "auth-url": login.auth_url,
        "region": login.region,
        CREDENTIAL_ID: login.credential_id,
        "application-credential-secret": login.credential_secret,
        "ca-file": f"{_FOLDER}/ca.crt" if login.ca else None,
    }
    lines = []
    for section, entries in merge_values({"Global": access, **ours}, own).items():
        lines += [f"[{section}]", *(f"{key} = {_quoted(text)}" for key, text in entries.items())]
    return "\n".join([*lines, ""])


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def cloud_controller_problems(traits: Traits) -> Iterator[Problem]:
    if not traits.external_cloud_provider:
        cause = "its nodes do not wait for a cloud controller, which therefore would not initialise them"
        yield Problem(CLUSTER, cause, "Set the cluster's kubernetes.externalCloudProvider")
    if len(traits.outside_cloud) == traits.nodes:
        yield Problem(CLUSTER, "none of its nodes is an OpenStack server", "Do without this add-on")
    elif traits.outside_cloud:
        cause = f"Nova does not know {', '.join(traits.outside_cloud)}, so the controller would leave them tainted"
        yield Problem(CLUSTER, cause, "Patch their cluster.externalCloudProvider.enabled to false", warning=True)


def ipv6_problems(traits: Traits, own: dict[str, Any]) -> Iterator[Problem]:
    key = "ipv6-support-disabled"
    if traits.has_ipv6 and str(dig(own, "Networking", key)).lower() in ("true", "yes", "on", "1"):
        cause = "the controller does not initialise a node whose kubelet has an IPv6 address that it does not report"
        yield Problem(("cloudConfig", "Networking", key), cause, "Leave it out", warning=True)


def member_problems(traits: Traits) -> Iterator[Problem]:
    if traits.has_no_members:
        cause = "every node is labelled to stay out of load balancers, so no Service would get one"
        fix = f"Patch the control planes' machine.nodeLabels with {labels.NOT_BALANCED}: 'false'"
        yield Problem(CLUSTER, cause, fix, warning=True)


def octavia_problems(desired: bool | None, *, is_on_already: bool) -> Iterator[Problem]:
    """Yields the problems of a cloud without Octavia. A controller that expects it exits, and initialises no node."""
    path, cause = ("loadBalancers",), "the catalog has no load-balancer service for this region"
    if desired is None:
        yield Problem(path, f"{cause}, so Services get no load balancers", "Set it to false", warning=True)
    elif desired:
        # If the setting is on already, an error would only stop the program from repairing the cluster.
        yield Problem(path, f"{cause}, so the controller cannot start", "Set it to false", warning=is_on_already)


def held_credential_problems(secret: dict[str, Any], credential_id: str) -> Iterator[Problem]:
    """Refuses a new credential under the brake. The pods would keep the old one, and the engine would delete it."""
    if credential_id != setting_in(secret, CREDENTIAL_ID):
        yield Problem(("credential",), "the brake is on, and this change cannot wait", "Release it, or put this back")


def zone_problems(desired: str | None, compute: Collection[str], volume: Collection[str]) -> Iterator[Problem]:
    """Checks `volumeZone`. Without it, the driver asks Cinder for a zone with the name of the node's Nova zone."""
    path, choices = ("volumeZone",), ", ".join(sorted(volume))
    if not volume:
        yield Problem(path, "Cinder has no available zone", "See `openstack availability zone list --volume`")
    elif desired and desired not in volume:
        cause = "that is a compute zone, and Cinder has its own" if desired in compute else "Cinder has no such zone"
        yield Problem(path, cause, suggest(desired, volume))
    elif not desired and (unmatched := sorted(set(compute) - set(volume))):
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


def other_default_classes(desired: Manifest, classes: Sequence[Manifest]) -> Iterator[Problem]:
    """Refuses a second default class. The newest default wins, so ours would take over the user's claims."""
    if not _is_default(desired) or any(is_ours(each) and _is_default(each) for each in classes):
        return
    for each in filter(_is_default, classes):
        cause = f"the storage class {full_name(each)} is the cluster's default"
        fix = f"Set this to false, or take the annotation {DEFAULT_CLASS} off that class"
        yield Problem(("defaultClass",), cause, fix)


def _is_default(storage_class: Manifest) -> bool:
    return bool(dig(storage_class, "metadata", "annotations", DEFAULT_CLASS) == "true")
