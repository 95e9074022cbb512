"""What the command asks to have confirmed when it repairs a node."""

from types import SimpleNamespace

from talostack.plan.summary import Summary
from talostack.project.events import STEP, Change, Transcript


def test_a_repair_covers_its_own_server_and_attachments_and_nothing_else():
    summary = Summary(True, {}, [], [], [], {"w1": "rebuild", "w10": "rebuild"}, repairs=["w1"])
    changes = [
        Change("replace", "a:b:Instance", "w1-server", deletes=True),
        Change("replace", "a:b:VolumeAttach", "w1-attachment-data", deletes=True),
        Change("delete", STEP, "w1", deletes=True),
        Change("delete", "a:b:Volume", "w1-volume-server", deletes=True),
        Change("delete", "a:b:Port", "w1-port-storage", deletes=True),
        Change("replace", "a:b:Instance", "w10-server", deletes=True),
    ]
    transcript = Transcript(str, changes=changes, reports={"prod": SimpleNamespace(summary=summary)})
    assert transcript.deletions == ["rebuild the node w10", *map(str, changes[3:])]
