"""Format 1 is in users' state. These texts must decode in every later release."""

import json

import pytest

from talostack import codec
from talostack.errors import TalostackError
from talostack.nodes import tasks

NODE_TASK = """{"format":1,"access":{"cluster":"prod","talos_ca":{"crt":"CRT","key":"KEY"},"terms":{
"control_planes":["10.0.0.1"],"deadlines":{"check":300,"drain":300,"node":900,"reach":180,"safe":60},
"endpoints":["203.0.113.1"],"expected":{},"force_drain":false,"has_cni":true,"held":null,
"kubernetes_url":"https://203.0.113.9:6443","leaving":[],"max_unavailable":1,"standing":[],"talos":"v1.12.6"}},
"apply_mode":"auto","config":"version: v1alpha1","labels":{"a":"b"},"may_disrupt":false,"secret_marks":[],
"server":"server-id","shape":{"disk":"flavor's disk","flavor":"small","generation":"0","zone":"az1"},
"software":{"installer":"installer:v1.12.6","schematic":null,"version":"v1.12.6"},"taints":{},
"target":{"address":"10.0.0.2","control_plane":false,"name":"prod-general-1"}}"""
IDENTITY = '{"format":1,"bundle":"certs: {}","cluster_id":"0123456789abcdef","created":1.5}'
CREDENTIALS = """{"format":1,"kubernetes_ca":"CA","kubernetes_client":{"crt":"A","key":"B"},
"talos_client":{"crt":"C","key":"D"}}"""


@pytest.mark.parametrize(
    ("kind", "text"), [(tasks.NodeTask, NODE_TASK), (tasks.Identity, IDENTITY), (tasks.Credentials, CREDENTIALS)]
)
def test_format_1_decodes_whole(kind, text):
    def as_far_as(stored, decoded):
        return {key: as_far_as(stored[key], decoded[key]) for key in stored} if isinstance(stored, dict) else decoded

    assert as_far_as(json.loads(text), json.loads(codec.encode(codec.decode(kind, text)))) == json.loads(text)


def test_a_newer_format_is_refused_with_the_fix():
    with pytest.raises(TalostackError, match="Update the provider"):
        codec.decode(tasks.Identity, IDENTITY.replace('"format":1', '"format":2'))


def test_a_delete_reads_the_saved_part_of_a_task_and_a_whole_one():
    whole = codec.decode(tasks.NodeTask, text := NODE_TASK.replace('"has_cni":true', '"has_cni":false'))
    stdin = tasks.with_ticket(tasks.saved_part(whole), "digest the topic")
    wanted = tasks.LeaveTask(whole.access, whole.target, whole.server)
    assert codec.decode(tasks.LeaveTask, stdin) == codec.decode(tasks.LeaveTask, text) == wanted
    assert [word for word in ("v1alpha1", "installer:", "standing") if word in stdin] == []
    assert (tasks.topic_in(stdin), tasks.topic_in(text)) == ("the topic", "")
