"""A program that a release accepted still compiles and runs."""

import pytest

from releases import RELEASES
from releases.promises import broken, promises
from talostack.plugin.schema import package_schema
from talostack.spec.tokens import CLUSTER_TYPE, POOL_TYPE


def test_the_schema_keeps_the_promises_of_every_release():
    promised = {line for release in RELEASES for line in (release / "schema.txt").read_text().splitlines()}
    assert promised
    assert broken(promised, package_schema("1.0.0")) == []


def pool(schema):
    return schema["types"]["talostack:index:Pool"]


def cluster(schema):
    return schema["resources"][CLUSTER_TYPE]


BREAKING = {
    "input WorkerPool.joinToken is string": lambda schema: schema["resources"].pop(POOL_TYPE),
    "input Pool.flavor is string": lambda schema: pool(schema)["properties"].pop("flavor"),
    "input Pool.count is integer": lambda schema: pool(schema)["properties"]["count"].update(type="string"),
    "input Pool.zones is list of string": lambda schema: pool(schema)["properties"]["zones"]["items"].update(
        type="integer"
    ),
    "input Pool needs []": lambda schema: pool(schema)["required"].append("flavor"),
    "output TalosCluster.nodes is always there": lambda schema: cluster(schema)["required"].remove("nodes"),
    "output TalosCluster.kubeconfig is secret": lambda schema: cluster(schema)["properties"]["kubeconfig"].pop(
        "secret"
    ),
    "SDK nodejs has packageName @talostack/pulumi": lambda schema: schema["language"]["nodejs"].update(
        packageName="other"
    ),
}


@pytest.mark.parametrize(("promise", "change"), BREAKING.items(), ids=BREAKING)
def test_a_breaking_change_is_noticed(promise, change):
    schema = package_schema("1.0.0")
    promised = promises(schema)
    change(schema)
    assert promise in broken(promised, schema)


def test_a_new_field_a_new_description_and_a_lifted_requirement_break_nothing():
    schema = package_schema("1.0.0")
    promised = promises(schema)
    pool(schema)["properties"] |= {"new": {"type": "string"}, "flavor": {"type": "string", "description": "Other."}}
    cluster(schema)["requiredInputs"].remove("talos")
    assert broken(promised, schema) == []
