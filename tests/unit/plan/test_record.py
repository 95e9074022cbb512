import json
from dataclasses import dataclass, replace

import pytest

from support.model_cluster import host, look, wanted
from talostack.codec import BadRecord
from talostack.plan.actions import Rebuild, SpecChange
from talostack.plan.node_plan import plan_node
from talostack.plan.stored import MachineSpec, Record

# As it stands on users' Nodes. Never edit it.
FORMAT_1 = (
    '{"format":1,"server":"s-1","address":"10.0.0.5",'
    '"shape":{"flavor":"m1.large","disk":"40 GiB default volume","zone":"az1","generation":"2"},'
    '"labels":["team"],"taints":["gpu"],"secret_marks":["0a1b2c"],"staged":"feed"}'
)
SHAPE = MachineSpec("m1.large", "40 GiB default volume", "az1", "2")
RECORD = Record("s-1", "10.0.0.5", SHAPE, ("team",), ("gpu",), ("0a1b2c",), "feed")


def test_the_first_format_decodes():
    assert Record.decode(FORMAT_1, "w0") == RECORD


def test_a_record_survives_its_encoding():
    assert Record.decode(replace(RECORD, staged=None).encode(), "w0") == replace(RECORD, staged=None)


def test_a_field_added_later_takes_its_default():
    @dataclass(frozen=True)
    class Later(Record):
        added: str = "default"

    assert Later.decode(FORMAT_1, "w0") == Later(**vars(RECORD))


def plan_for(recorded, desired):
    live = look({"cp0": host(), "w0": host()})
    node = replace(live.nodes["w0"], record=replace(live.nodes["w0"].record, machine_spec=recorded))
    return plan_node(wanted("w0", machine_spec=desired), replace(live, nodes={"w0": node}), "auto", None, None)


def test_a_newer_providers_fields_are_passed_over():
    data = json.loads(FORMAT_1) | {"added": 1}
    data["shape"]["added"] = 1
    record = Record.decode(json.dumps(data), "w0")
    assert replace(record, machine_spec=replace(record.machine_spec, extra={})) == RECORD
    assert plan_for(record.machine_spec, SHAPE).actions == ()


def test_a_source_may_add_a_key_whose_change_rebuilds():
    unset, given = replace(SHAPE, extra={"gpu": ""}), replace(SHAPE, extra={"gpu": "a100"})
    assert plan_for(SHAPE, unset).actions == plan_for(given, given).actions == ()
    assert plan_for(SHAPE, given).actions == (Rebuild((SpecChange("gpu", "", "a100"),), "openstack"),)
    assert plan_for(given, unset).server_changes == ("gpu",)
    assert '"networks":"","gpu":"a100"}' in replace(RECORD, machine_spec=given).encode()


@pytest.mark.parametrize("text", ["{", "null", "7", "[]", "{}", '{"shape":{}}', FORMAT_1.replace("address", "x")])
def test_a_damaged_record_is_an_error_that_names_the_node_and_the_fix(text):
    with pytest.raises(BadRecord, match=r"kubectl annotate node w0 talostack\.io/record-"):
        Record.decode(text, "w0")
