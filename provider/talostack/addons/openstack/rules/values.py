"""Renders cloud.conf, and the values of the cloud controller's and Cinder CSI's charts."""

import base64
import re
from dataclasses import dataclass, field, replace
from typing import Any

from talostack.addons.inputs import UNKNOWN
from talostack.addons.openstack.inputs import CinderCsiSpec, CloudControllerSpec
from talostack.addons.rules import objects
from talostack.addons.rules.charts import NAMESPACE, Upstream, merge_values
from talostack.addons.rules.objects import (
    Manifest,
)
from talostack.machineconfig import labels
from talostack.sources.openstack.stored import name_in_cloud
from talostack.spec.digest import short_digest
from talostack.spec.documents import dig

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
    return objects.manifest(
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
    return objects.secret(name, NAMESPACE, entries), {"talostack.io/cloud-config": annotation}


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
