"""The order of a run, its confirmations and its failures, on an engine that only records its calls."""

import contextlib
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from talostack.addons import api
from talostack.cli.reporters import plan_lines
from talostack.errors import BadInput, Locked, NotConfirmed, TalostackError
from talostack.nodes.reporting import Report, require_confirmation
from talostack.operations import addon_runs, converge, destroy
from talostack.plan.planner import Plan
from talostack.plan.summary import Summary
from talostack.project import programs, provider_errors
from talostack.project.events import Change, Transcript
from talostack.project.files import SECRET_SECTIONS, Files
from talostack.project.folder import Project
from talostack.project.interrupts import Interrupts
from talostack.project.reporter import Reporter, StackResult
from talostack.project.stacks import Run
from talostack.project.state import Snapshot
from talostack.sources import table
from talostack.sources.commands import SourceCommands
from talostack.sources.openstack.commands import cloud
from talostack.sources.openstack.rules.project import CloudProject
from unit.declarations import SMALLEST
from unit.nodes.test_stored_formats import IDENTITY

CLUSTER_RUN = converge._cluster
STEP = {"type": "command:local:Command", "urn": "u::p::t::step", "id": "1", "parent": "u::p::t::prod"}
CLUSTER = [
    {"type": "talostack:index:TalosCluster", "urn": "u::p::t::prod", "outputs": {"talosconfig": "x"}},
    STEP | {"inputs": {"create": "kubeconfig"}},
]


class Engine:
    log, folder, interrupts = print, Path(), Interrupts()

    def __init__(self, *addons):
        self.state = {"prod": CLUSTER} | {f"prod.{name}": self._results(name) for name in addons}
        self.environment = {"OS_CLOUD": "any"}
        self.done, self.failing, self.changes = [], set(), [Change("create", "a:b:CloudResource", "thing")]

    def _results(self, name):
        return [{"type": "pulumi:pulumi:Stack", "urn": "stack", "outputs": {"from": name}}]

    def with_variables(self, _):
        return self

    def stacks(self):
        return dict.fromkeys(self.state, False)

    def snapshot(self, stack):
        return Snapshot.of({"resources": self.state[stack]}) if stack in self.state else None

    def scratch(self, _):
        return contextlib.nullcontext(self)

    def create(self, stack):
        self.state[stack] = []

    def preview(self, *_, **__):
        return Transcript(str, changes=self.changes)

    def up(self, stack, program, *_, **__):
        program.before()
        self._record("up", stack)
        self.state[stack] = self._results(stack.removeprefix("prod."))
        return self.preview()

    def destroy(self, stack, *_):
        self._record("destroy", stack)

    def require_unlocked(self, stack, _):
        if "lock" in self.failing:
            raise Locked("held")

    def forget(self, stack, force=False):
        del self.state[stack]

    def _record(self, verb, stack):
        if stack in self.failing:
            raise TalostackError("no")
        self.done.append(f"{verb} {stack}")


class Agreeing(Reporter):
    def confirm(self, deletions):
        pass


def project_of(engine, sections="abc", broken=(), paused=False):
    """b needs a."""
    addons = {name: type(name, (api.Addon,), {"name": name, "after": ("a",) * (name == "b")})() for name in "abc"}
    engine.installed = installed = api.Installed(
        {k: v for k, v in addons.items() if k not in broken}, dict.fromkeys(broken, "is broken")
    )
    merged = SMALLEST | {"name": "prod", "rollout": {"paused": paused}} | {name: {"on": "yes"} for name in sections}
    return Project(
        engine, "prod", Files(Path("cluster.yaml"), merged, frozenset(), list(installed.addons), list(installed.broken))
    )


@pytest.fixture(autouse=True)
def given(monkeypatch):
    """The results that each add-on was given."""
    seen = {}

    def program(addon, context, _):
        seen[addon.name] = context.results
        return programs.Program(dict)

    monkeypatch.setattr(addon_runs, "_program", program)
    monkeypatch.setattr(converge, "_cluster", lambda *_: StackResult("cluster", "unchanged"))
    return seen


def states(engine, only=None, reporter=Agreeing, dry_run=False, **options):
    project = project_of(engine, **options)
    with mock.patch.object(api, "installed", lambda: engine.installed):
        outcome = converge.converge(project, reporter(), only=only, dry_run=dry_run)
    return {part.name: part.state for part in outcome.results if part.name != "cluster"}, bool(outcome.errors)


def test_add_ons_run_in_order_and_get_the_earlier_results(given):
    assert states(engine := Engine()) == (dict.fromkeys("abc", "updated"), False)
    assert engine.done == ["up prod.a", "up prod.b", "up prod.c"]
    assert (given["a"], given["b"]) == ({}, {"a": {"from": "a"}})


@pytest.mark.parametrize("broken", ["", "a"])
def test_a_failure_stops_only_those_that_need_it(broken):
    engine = Engine("a")
    engine.failing = {"prod.a"}
    assert states(engine, broken=broken) == ({"a": "failed", "b": "skipped", "c": "updated"}, True)
    assert "prod.a" in engine.state


def test_one_runs_alone_on_the_saved_results(given):
    assert states(Engine("a"), only="b") == ({"b": "updated"}, False)
    assert given == {"b": {"a": {"from": "a"}}}
    assert states(Engine(), only="b") == ({"b": "skipped"}, True)


def test_an_emptied_section_removes_its_add_on_but_only_with_a_yes():
    engine = Engine("a", "b")
    assert states(engine, sections="", reporter=Reporter) == ({"b": "failed", "a": "failed"}, True)
    assert states(engine, sections="", dry_run=True) == ({"b": "planned", "a": "planned"}, False)
    assert engine.done == []
    states(engine, sections="")
    assert (engine.done, list(engine.state)) == (["destroy prod.b", "destroy prod.a"], ["prod"])


def test_the_cluster_outlives_an_add_on_that_cannot_be_removed_unless_that_is_abandoned():
    engine = Engine("a", "b")
    engine.failing = {"prod.b"}
    assert destroy.destroy(project_of(engine), Agreeing(), abandon_addons=False).errors
    assert engine.done == ["destroy prod.a"]
    assert not destroy.destroy(project_of(engine), Agreeing(), abandon_addons=True).errors
    assert (engine.done[1:], engine.state) == (["destroy prod"], {})


def test_a_yes_does_not_cover_what_came_into_the_state_meanwhile():
    engine = Engine()
    engine.changes = [Change("delete", "a:b:CloudResource", "thing", deletes=True)]

    class Slow(Reporter):
        def confirm(self, deletions):
            engine.state["prod"] = [*CLUSTER, STEP | {"id": "2"}]

    for reporter, error in ((Reporter(), NotConfirmed), (Slow(), TalostackError)):
        with pytest.raises(error, match=r"takes --yes|Another run"):
            Run(engine, reporter, False).update(
                StackResult("x"), "prod", programs.Program(dict), engine.snapshot("prod")
            )
    assert engine.done == []


@pytest.mark.parametrize(("is_saved", "done"), [(True, []), (None, []), (False, ["up prod"])])
def test_an_edit_that_changes_no_resource_is_saved_but_an_older_release_causes_no_update(is_saved, done):
    engine, program, result = Engine(), programs.Program(dict), StackResult("cluster")
    report = Report(Summary(True, {}, [], [], [], {}), None, {}, "", is_declaration_saved=is_saved)
    engine.preview, program.results = lambda *_, **__: Transcript(str, reports={"prod": report}), {}
    Run(engine, Reporter(), False).update(result, "prod", program, engine.snapshot("prod"))
    assert (engine.done, list(plan_lines(result))) == (done, ["save the edited declaration"] * len(done))


def test_a_yes_does_not_cover_a_node_that_came_into_the_plan_meanwhile(monkeypatch):
    plan = Plan({}, versions=None, leaving_workers=("a", "b"))
    require_confirmation(plan)
    monkeypatch.setenv("TALOSTACK_CONFIRMED_LOSSES", "a,b")
    require_confirmation(plan)
    monkeypatch.setenv("TALOSTACK_CONFIRMED_LOSSES", "a")
    with pytest.raises(TalostackError, match="remove or wipe b"):
        require_confirmation(plan)


def test_a_hold_keeps_back_changes_to_add_ons_that_exist_unless_one_is_named():
    assert states(Engine("a", "c"), sections="ab", paused=True) == (
        {"c": "waiting", "a": "waiting", "b": "updated"},
        False,
    )
    assert states(Engine("a"), only="a", paused=True) == ({"a": "updated"}, False)


def test_destroy_touches_nothing_while_the_cluster_is_locked_or_with_another_projects_credential(monkeypatch):
    engine = Engine("a")
    engine.failing = {"lock"}
    port = {"type": "openstack:x:Port", "outputs": {"tenantId": "ours", "tags": ["talostack:cluster=prod"]}}
    secrets = {"inputs": {"create": "secrets"}, "outputs": {"stdout": IDENTITY}}
    engine.state["prod"] = [*CLUSTER, STEP | port | {"urn": "p"}, STEP | secrets | {"urn": "s"}]
    engine.was_repaired, client = lambda _: False, SimpleNamespace(listing=lambda: lambda _: [])
    for project, error in (("ours", Locked), ("theirs", BadInput)):
        monkeypatch.setattr(
            programs,
            "run_in_scratch",
            lambda *_, project=project: [cloud.Login(CloudProject(project, "", "name"), client)],
        )
        with pytest.raises(error):
            destroy.destroy(project_of(engine), Agreeing(), abandon_addons=False, backup=False)
    assert engine.done == []


def test_a_secrets_file_that_held_declarations_may_not_be_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    engine = Engine()
    stack = {"type": "pulumi:pulumi:Stack", "urn": "stack", "outputs": {SECRET_SECTIONS: ["talos"]}}
    engine.state["prod"] = [stack, *CLUSTER]
    with pytest.raises(BadInput, match="had a part of: talos"):
        states(engine)


@pytest.mark.parametrize(("second", "error"), [("server", None), ("other", NotConfirmed)])
def test_a_deletion_that_the_provider_did_not_await_is_no_failure(monkeypatch, second, error):
    engine, awaited = Engine(), []
    engine.changes = [Change("replace", "a:b:Instance", "server", deletes=True)]
    engine.was_repaired = lambda _: False

    def fail_once(*_, **__):
        del engine.up
        engine.changes = [Change("replace", "a:b:Instance", second, deletes=True)]
        text = "Error waiting for instance (7) to Delete:  unexpected state 'SUSPENDED', wanted target"
        raise provider_errors.recognise(text, has_changes=True, is_update=True)

    class Once(Agreeing):
        def for_second_plan(self):
            return Reporter()

    engine.up = fail_once
    source = SourceCommands(lambda _: (), await_deletion=lambda _, servers: awaited.extend(servers))
    monkeypatch.setattr(table, "commands", lambda: [source])
    monkeypatch.setattr(Project, "record_name", lambda _: None)
    here = project_of(engine)
    with pytest.raises(error) if error else contextlib.nullcontext():
        CLUSTER_RUN(here, Run(engine, Once(), False), engine.snapshot("prod"), here.find())
    assert (awaited, engine.done) == (["7"], [] if error else ["up prod"])
