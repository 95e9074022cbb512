from dataclasses import replace

import pytest

from support.model_cluster import SHAPE, dead, host, look, plan_for, wanted
from talostack.errors import TalostackError
from talostack.nodes import reporting, run_socket
from talostack.nodes.context import Mode, RunContext
from talostack.plan import wording

PAUSED = "rollout.paused is set"


def left(hosts, nodes, held=None, on_hold=()):
    plan, live = plan_for(hosts, nodes, held=held), look(hosts)
    return [*wording.out_of_reach(plan, live, on_hold, held), *wording.left_over(plan, live)]


def test_what_a_hold_keeps_back_is_no_failure():
    hosts, nodes = {"cp0": host(), "w0": host()}, [wanted("cp0", talos="v1.12.6"), wanted("w0")]
    assert left(hosts, nodes, PAUSED) == []
    assert left(hosts, nodes)[0].startswith("cp0: upgrade Talos")


def test_a_dead_node_is_one_until_it_has_a_hold_or_its_rebuild_waits_for_one():
    hosts = {"cp0": host(), "w0": dead()}
    for held in (None, PAUSED):
        (line,) = left(hosts, [wanted("cp0"), wanted("w0")], held)
        assert line.startswith("w0 does not answer")
    assert left(hosts, [wanted("cp0"), wanted("w0", hold=True)], on_hold=["w0"]) == []
    assert left(hosts, [wanted("cp0"), wanted("w0", machine_spec=replace(SHAPE, generation="1"))], PAUSED) == []


def test_of_several_last_steps_one_fails_and_none_in_a_destroy(monkeypatch):
    update = RunContext(Mode.UPDATE, "key")
    monkeypatch.setattr(reporting.time, "sleep", lambda _: None)
    with run_socket.serving({update.error_topic: "w0 does not answer"}) as folder:
        monkeypatch.setenv(run_socket.FOLDER, folder)
        reporting.fail_if_incomplete(RunContext(Mode.DESTROY, "key"))
        with pytest.raises(TalostackError, match="w0 does not answer"):
            reporting.fail_if_incomplete(update)
        reporting.fail_if_incomplete(update)
