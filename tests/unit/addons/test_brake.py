"""The command's add-ons under the brake and in trouble, on an engine that only takes notes."""

import pytest

from talostack.addons.client.objects import Objects
from talostack.clients.http import HttpError
from talostack.operations import addon_runs, converge
from talostack.plan.stored import BRAKE
from talostack.project import programs
from talostack.project.provider_errors import PulumiError
from talostack.project.reporter import StackResult
from unit.operations.test_runs import CLUSTER, Engine, states


@pytest.fixture
def engine(monkeypatch):
    """With the add-on c, of a cluster whose annotations are the engine's."""
    engine = Engine("c")
    engine.state["prod"] = [CLUSTER[0] | {"outputs": {"talosconfig": "x", "kubeconfig": "x"}}, *CLUSTER[1:]]
    engine.annotations = lambda: {BRAKE: ""}
    monkeypatch.setattr(Objects, "__init__", lambda *_: None)
    monkeypatch.setattr(Objects, "cluster_annotations", lambda _: engine.annotations())
    monkeypatch.setattr(addon_runs, "_program", lambda *_: programs.Program(dict))
    monkeypatch.setattr(converge, "_cluster", lambda *_: StackResult("cluster", "unchanged"))
    return engine


@pytest.mark.parametrize(
    ("options", "waiting"), [({}, "abc"), ({"only": "c"}, "c"), ({"sections": ""}, "c"), ({"dry_run": True}, "abc")]
)
def test_no_add_on_is_made_changed_or_removed_even_by_name(engine, options, waiting):
    assert states(engine, **options) == (dict.fromkeys(waiting, "waiting"), False)
    assert engine.done == []


def test_it_stops_a_run_before_the_next_add_on(engine):
    engine.annotations = lambda: {BRAKE: "on"} if engine.done else {}
    assert states(engine) == ({"a": "updated", "b": "waiting", "c": "waiting"}, False)


def test_a_brake_that_cannot_be_read_stops_all_but_an_add_on_that_is_named(engine):
    def silence():
        raise HttpError("timed out")

    engine.annotations = silence
    assert states(engine, sections="c") == ({"c": "failed"}, True)
    assert states(engine, only="c") == ({"c": "updated"}, False)


@pytest.mark.parametrize(("is_made", "following"), [(True, "updated"), (False, "skipped")])
def test_a_chart_that_cannot_be_fetched_holds_up_no_other_add_on_if_its_release_stands(engine, is_made, following):
    def preview(stack="", *_, **__):
        if stack == "prod.a":
            raise PulumiError("connection refused; check the chart name and repository configuration.")
        return Engine.preview(engine)

    engine.annotations, engine.preview = dict, preview
    engine.state |= {"prod.a": engine.state["prod.c"]} if is_made else {}
    assert states(engine) == ({"a": "failed", "b": following, "c": "updated"}, True)
