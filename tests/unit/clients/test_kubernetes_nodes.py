"""A kubelet may write its own Node's annotations, so one component's node must not be able to block another."""

import pytest

from talostack.clients.kubernetes import _node
from talostack.codec import BadRecord
from talostack.machineconfig.labels import OWNER
from talostack.plan.stored import RECORD

UNREADABLE = ["{", '{"format":2}']


def item(record, owner):
    labels = {OWNER: owner} if owner else {}
    return {"metadata": {"name": "w0", "resourceVersion": "1", "labels": labels, "annotations": {RECORD: record}}}


@pytest.mark.parametrize("record", UNREADABLE)
@pytest.mark.parametrize(("owner", "reader"), [("pool-a", ""), ("", "pool-a"), ("pool-a", "pool-b")])
def test_an_unreadable_record_on_another_components_node_is_ignored(record, owner, reader):
    node = _node(item(record, owner), reader)
    assert (node.foreign, node.record) == (True, None)


@pytest.mark.parametrize("record", UNREADABLE)
@pytest.mark.parametrize("owner", ["", "pool-a"])
def test_an_unreadable_record_on_an_own_node_is_an_error(record, owner):
    with pytest.raises(BadRecord):
        _node(item(record, owner), owner)
