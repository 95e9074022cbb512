import json
from pathlib import Path

from talostack.plugin.schema import package_schema
from talostack.spec.tokens import CLUSTER_TYPE

SCHEMA = json.loads((Path(__file__).parents[3] / "schema.json").read_text())
CLUSTER = SCHEMA["resources"][CLUSTER_TYPE]
GROUPS = [CLUSTER["inputProperties"], *(each["properties"] for each in [CLUSTER, *SCHEMA["types"].values()])]
PROPERTIES = [item for group in GROUPS for item in group.items()]


def test_the_schema_is_that_of_the_model():
    assert package_schema(SCHEMA["version"]) == SCHEMA


def test_defaults_stay_in_the_provider():
    assert [name for name, described in PROPERTIES if "default" in described] == []


def test_every_property_is_described():
    assert [name for name, described in PROPERTIES if not described["description"].partition("Default:")[0]] == []


def test_every_credential_is_a_secret_output():
    secret = {name for name, described in CLUSTER["properties"].items() if described.get("secret")}
    assert secret == {
        "kubeconfig",
        "talosconfig",
        "clientConfiguration",
        "secretsBundle",
        "machineConfigs",
        "joinToken",
    }
