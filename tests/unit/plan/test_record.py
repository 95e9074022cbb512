import json
from dataclasses import dataclass, replace

import pytest

from talostack.plan.observed import MachineSpec, Record

# As it stands on users' Nodes. Never edit it.
FORMAT_1 = (
    '{"format":1,"server":"s-1","address":"10.0.0.5",'
    '"shape":{"flavor":"m1.large","disk":"40 GiB default volume","zone":"az1","generation":"2"},'
    '"labels":["team"],"taints":["gpu"],"secret_marks":["0a1b2c"],"staged":"feed"}'
)
SHAPE = MachineSpec("m1.large", "40 GiB default volume", "az1", "2")
RECORD = Record("s-1", "10.0.0.5", SHAPE, ("team",), ("gpu",), ("0a1b2c",), "feed")


def test_the_first_format_decodes():
    assert Record.decode(FORMAT_1) == RECORD


def test_a_record_survives_its_encoding():
    assert Record.decode(replace(RECORD, staged=None).encode()) == replace(RECORD, staged=None)


def test_a_field_added_later_takes_its_default():
    @dataclass(frozen=True)
    class Later(Record):
        added: str = "default"

    assert Later.decode(FORMAT_1) == Later(**vars(RECORD))


def test_a_newer_providers_fields_are_passed_over():
    data = json.loads(FORMAT_1) | {"added": 1}
    data["shape"]["added"] = 1
    assert Record.decode(json.dumps(data)) == RECORD


@pytest.mark.parametrize(
    "text", [None, "", "{", "null", "7", "[]", "{}", '{"shape":{}}', FORMAT_1.replace("address", "x")]
)
def test_anything_else_is_no_record(text):
    assert Record.decode(text) is None
