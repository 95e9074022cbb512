"""What OpenTofu and Pulumi store for the Talos provider, around a bundle that the test has made.

The attributes follow terraform-provider-talos 0.11's resource models, and pulumiverse/pulumi-talos 0.8's schema.
"""

import json
import re
from datetime import UTC, datetime, timedelta

import yaml

from talostack.clients.talos.talosctl import File
from talostack.machineconfig import credentials
from talostack.spec.bundle import KeyPair

_PULUMI_TYPES = {
    "talos_machine_secrets": "talos:machine/secrets:Secrets",
    "talos_machine_configuration_apply": "talos:machine/configurationApply:ConfigurationApply",
    "talos_machine_bootstrap": "talos:machine/bootstrap:Bootstrap",
}
_PULUMI_SECRETS = ("key", "clientKey", "secret", "token", "bootstrapToken", "secretboxEncryptionSecret")


def machine_secrets(bundle):
    given = yaml.safe_load(bundle)
    names = {"etcd": "etcd", "k8s": "k8s", "k8saggregator": "k8s_aggregator", "os": "os"}
    certs = {theirs: given["certs"][ours] for ours, theirs in names.items()}
    return {
        "certs": {name: {"cert": pair["crt"], "key": pair["key"]} for name, pair in certs.items()}
        | {"k8s_serviceaccount": {"key": given["certs"]["k8sserviceaccount"]["key"]}},
        "cluster": given["cluster"],
        "secrets": {
            "aescbc_encryption_secret": None,
            "bootstrap_token": given["secrets"]["bootstraptoken"],
            "secretbox_encryption_secret": given["secrets"]["secretboxencryptionsecret"],
        },
        "trustdinfo": given["trustdinfo"],
    }


def resources(bundle, endpoint, nodes, *, resets=False):
    """By type, each instance's attributes. The first node is a control plane."""
    authority = KeyPair(**yaml.safe_load(bundle)["certs"]["os"])
    pair = credentials.talos_client(authority, datetime.now(UTC), timedelta(days=1))
    client = {"ca_certificate": authority.crt, "client_certificate": pair.crt, "client_key": pair.key}
    way = {"client_configuration": client, "client_configuration_wo": None, "endpoint": endpoint, "timeouts": None}
    on_destroy = {"graceful": True, "reboot": False, "reset": True} if resets else None
    applied = {"id": "machine_configuration_apply", "apply_mode": "auto", "on_destroy": on_destroy}
    secrets = {"id": "machine_secrets", "talos_version": "v1.11", "machine_secrets": machine_secrets(bundle)}
    return {
        "talos_machine_bootstrap": [way | {"id": "machine_bootstrap", "node": nodes[0]}],
        "talos_machine_configuration_apply": [way | applied | {"node": node} for node in nodes],
        "talos_machine_secrets": [secrets | {"client_configuration": client}],
    }


def tofu_state(by_type):
    """What `tofu state pull` prints."""

    def resource(kind, every, provider="siderolabs/talos"):
        instances = [
            {"schema_version": 1, "attributes": each, "sensitive_attributes": []}
            | ({"index_key": each["node"]} if len(every) > 1 else {})
            for each in every
        ]
        # A module's name can look like a resource's type.
        place = {"module": "module.talos_machine", "provider": f'provider["registry.opentofu.org/{provider}"]'}
        return place | {"mode": "managed", "type": kind, "name": "this", "instances": instances}

    server = resource("openstack_compute_instance_v2", [{"id": "1"}], "terraform-provider-openstack/openstack")
    head = {"version": 4, "terraform_version": "1.11.5", "serial": 7, "lineage": "made-by-a-test", "outputs": {}}
    return json.dumps(head | {"resources": [server, *(resource(*each) for each in by_type.items())]})


def tofu_show(by_type):
    """What `tofu show -json` prints, with the resources in a module."""
    every = [
        {"address": f"module.talos.{kind}.this", "mode": "managed", "type": kind, "name": "this", "values": values}
        for kind, instances in by_type.items()
        for values in instances
    ]
    root = {"child_modules": [{"address": "module.talos", "resources": every}]}
    return json.dumps({"format_version": "1.0", "terraform_version": "1.11.5", "values": {"root_module": root}})


def camel_cased(value, mark=lambda text: text):
    if not isinstance(value, dict):
        return value
    keys = {key: re.sub(r"_(\w)", lambda found: found[1].upper(), key) for key in value if value[key] is not None}
    inner = {theirs: camel_cased(value[key], mark) for key, theirs in keys.items()}
    return {key: mark(item) if key in _PULUMI_SECRETS else item for key, item in inner.items()}


def pulumi_resources(by_type, project, stack, *, show_secrets=True):
    """Returns the resources as a stack's export lists them."""

    def mark(value):
        content = {"plaintext": json.dumps(value)} if show_secrets else {"ciphertext": "v1:AAAA:BBBB"}
        return {"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270"} | content

    return [
        {"urn": f"urn:pulumi:{stack}::{project}::{_PULUMI_TYPES[kind]}::{kind.rpartition('_')[2]}-{index}"}
        | {"custom": True, "id": each["id"], "type": _PULUMI_TYPES[kind], "outputs": camel_cased(each, mark)}
        for kind, instances in by_type.items()
        for index, each in enumerate(instances)
    ]


def pulumi_export(by_type, **options):
    return json.dumps({"version": 3, "deployment": {"resources": pulumi_resources(by_type, "old", "dev", **options)}})


def gen_config(talosctl, bundle, cluster, endpoint, role, contract, kubernetes, installer, patches=()):
    """Returns a config as someone would generate it by hand."""
    arguments = ["gen", "config", cluster, endpoint, "--output-types", role, "--output", "-"]
    arguments += ["--talos-version", contract, "--kubernetes-version", kubernetes, "--with-secrets", File(bundle)]
    arguments += ["--install-image", installer, "--install-disk", "/dev/vda"]
    arguments += ["--with-docs=false", "--with-examples=false"]
    flag = "--config-patch-control-plane" if role == "controlplane" else "--config-patch-worker"
    return talosctl.run([*arguments, *(each for patch in patches for each in (flag, File(patch, "@")))], 120)
