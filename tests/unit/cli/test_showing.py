"""From the engine's events to what an operator sees and is asked."""

import pytest
from pulumi.automation import EngineEvent

from talostack.cli.node_table import NodeTable
from talostack.plan.summary import NodeSummary, Summary
from talostack.project.events import STEP, Activity, Transcript

OURS = "urn:pulumi:prod::talostack::talostack:index:TalosCluster$"
PORT = "openstack:networking/port:Port"


@pytest.mark.parametrize(
    ("operation", "urn", "token", "retained", "asks"),
    [
        ("delete", OURS, PORT, False, True),
        ("replace", OURS, PORT, False, True),
        ("update", OURS, PORT, False, False),
        ("delete", OURS, "openstack:images/image:Image", True, False),
        ("delete", OURS, "pulumi:providers:openstack", False, False),
        ("replace", OURS, STEP, False, False),
        ("delete", OURS, STEP, False, True),
        ("replace", "urn:pulumi:prod.theirs::talostack::", STEP, False, True),
    ],
)
def test_what_counts_as_a_deletion(operation, urn, token, retained, asks):
    step = {
        "op": operation,
        "urn": f"{urn}{token}::x",
        "type": token,
        "old": {"custom": True, "retainOnDelete": retained},
    }
    (transcript := Transcript(str)).take(EngineEvent.from_json({"resourcePreEvent": {"metadata": step}}))
    assert bool(transcript.deletions) == asks


def test_the_table_follows_a_roll():
    node = NodeSummary(False, "v1.12.5", "1.34.3", "v1.12.6", "upgrade", "", False)
    table = NodeTable(Summary(True, dict.fromkeys("abcd", node), ["work"], [], [], {"e": "remove"}))
    for event in (
        ("a", "ended", "update"),
        ("b", "logged", "draining"),
        ("c", "failed", ""),
        ("e-server", "ended", ""),
    ):
        table.take(Activity(*event))
    assert [(row.talos, row.state, row.what) for row in table.rows.values()] == [
        ("v1.12.6", "done", ""),
        ("v1.12.5", "working", "draining"),
        ("v1.12.5", "failed", "upgrade"),
        ("v1.12.5", "waiting", "upgrade"),
        (None, "done", "removed"),
    ]


@pytest.mark.parametrize(
    ("operations", "counted"),
    [
        (["delete-replaced"], "delete"),
        (["replace", "delete-replaced"], "replace"),
        (["delete-replaced", "replace"], "replace"),
    ],
)
def test_what_an_interrupted_replacement_left_counts_as_a_deletion(operations, counted):
    transcript = Transcript(str)
    for operation in operations:
        step = {"op": operation, "urn": f"{OURS}{PORT}::x", "type": PORT, "old": {"custom": True, "delete": True}}
        transcript.take(EngineEvent.from_json({"resourcePreEvent": {"metadata": step}}))
    assert transcript.deletions == [f"{counted} Port x"]
