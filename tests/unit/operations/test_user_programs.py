"""What converge may touch in a user's own program, on an engine that only records its calls."""

import re
from pathlib import Path

import pytest
from pulumi.automation import EngineEvent
from pulumi.runtime.rpc import UNKNOWN

from talostack.backup.commands.backup import update_variables
from talostack.backup.steps.backup import BY_COMMAND
from talostack.cli.reporters import Terminal, plan_lines
from talostack.errors import BadInput, NotConfirmed, TalostackError
from talostack.nodes.reporting import Report
from talostack.operations import projects
from talostack.operations.converge import converge
from talostack.plan.summary import Summary
from talostack.project.events import STEP, Transcript
from talostack.project.folder import Project, ProjectOptions
from talostack.project.provider_errors import PulumiError
from talostack.project.reporter import Reporter
from talostack.project.state import Snapshot
from talostack.sources import table
from talostack.spec.tokens import CLUSTER_TYPE, POOL_TYPE


def urn(name, *types):
    return f"urn:pulumi:dev::infra::{'$'.join(types)}::{name}"


ROOT = urn("infra-dev", "pulumi:pulumi:Stack")
CLUSTER, POOL = urn("prod", "my:own:Platform", CLUSTER_TYPE), urn("team", POOL_TYPE)
CONTRACT, SERIAL = (
    urn(f"prod-{x}", "my:own:Platform", CLUSTER_TYPE, "pulumi:index:Stash") for x in ("contract", "serial")
)
NODE, NEW_STEP = (urn(name, "my:own:Platform", CLUSTER_TYPE, STEP) for name in ("prod-w-1", "prod-take-backup_1"))
DATABASE, RECORD, SCRIPT = urn("db", "aws:rds:Instance"), urn("www", "aws:dns:Record"), urn("script", STEP)
OURS = [CLUSTER, CONTRACT, SERIAL, NODE]


def state_of(each, **more):
    kind = each.split("::")[2].rpartition("$")[2]
    is_custom = not kind.startswith(("talostack:", "pulumi:pulumi:"))
    parent = CLUSTER if f"{CLUSTER_TYPE}$" in each else ROOT
    return {"urn": each, "type": kind, "custom": is_custom, "id": "1" if is_custom else None, "parent": parent} | more


def step(operation, each, old=None, **new):
    old, new = state_of(each, **old or {}), state_of(each, **new)
    states = {"old": None if operation == "create" else old, "new": None if operation == "delete" else new}
    return {"op": operation, "urn": each, "type": new["type"], "provider": new.get("provider", "")} | states


def report(*lost, **more):
    return Report(
        Summary(True, {}, [f"{name}: leave" for name in lost], [], [], dict.fromkeys(lost, "remove")),
        None,
        {},
        "",
        **more,
    )


def covers(targets, each):
    """Pulumi's own rule for --target."""
    patterns = (re.escape(target).replace(r"\*\*", ".*").replace(r"\*", "[^:]*") for target in targets)
    return any(re.fullmatch(pattern, each) for pattern in patterns)


class Engine:
    log = print

    def __init__(self, folder):
        self.folder, self.environment, self.previews, self.ups = folder, {}, [], []
        self.state = [state_of(each) for each in (*OURS, DATABASE, RECORD)]
        self.steps, self.reports, self.events = [], {"prod": report()}, []
        self.fails_whole, self.after_preview = False, lambda: None

    def with_variables(self, _):
        return self

    def snapshot(self, _):
        return Snapshot.of({"resources": self.state})

    def _transcript(self, target, listener=lambda _: None):
        transcript = Transcript(str, listener, reports=self.reports)
        steps = [each for each in self.steps if not target or covers(target, each["urn"])]
        named = {state["urn"] for each in steps for state in (each["old"], each["new"]) if state}
        for each in (*steps, *(step("same", each["urn"]) for each in self.state if each["urn"] not in named)):
            transcript.take(EngineEvent.from_json({"resourcePreEvent": {"metadata": each}}))
        for each in self.events:
            transcript.take(EngineEvent.from_json(each))
        return transcript

    def preview(self, _stack, _program, refresh=False, target=None, exclude=None):
        self.previews.append((refresh, target))
        if self.fails_whole and not target:
            raise PulumiError("the database does not answer")
        self.after_preview()
        return self._transcript(target)

    def up(self, _stack, _program, listener, losses, *, refresh, target, message):
        self.ups.append(target)
        self.losses = losses
        return self._transcript(target, listener)

    def converge(self, reporter=None, **options):
        return converge(Project(self, "dev"), reporter or Terminal(yes=True), **options).results[0]

    def touched(self, *candidates):
        (targets,) = self.ups
        return [each for each in candidates if covers(targets, each)]


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "commands", list)
    (tmp_path / "Pulumi.yaml").write_text("name: infra\nruntime: python\n")
    (tmp_path / "__main__.py").write_text("import pulumi\n")
    return Engine(tmp_path)


def test_a_settled_program_gets_no_update_and_only_our_resources_are_refreshed(engine):
    assert (engine.converge().state, engine.ups) == ("unchanged", [])
    ((refreshed,),) = [[target] for refresh, target in engine.previews if refresh]
    assert [each for each in (*OURS, DATABASE, RECORD) if covers(refreshed, each)] == OURS


def test_a_program_with_nothing_else_is_previewed_once(engine):
    engine.state = engine.state[: len(OURS)]
    engine.converge()
    assert engine.previews == [(True, None)]


def test_an_update_may_touch_what_the_plan_listed_and_any_child_but_the_contract(engine):
    engine.steps = [step("update", RECORD)]
    assert engine.converge(Reporter()).state == "updated"
    second = urn("second", CLUSTER_TYPE)
    assert engine.touched(*OURS, NEW_STEP, DATABASE, RECORD, second) == [CLUSTER, SERIAL, NODE, NEW_STEP, RECORD]


@pytest.mark.parametrize(
    "quiet_change",
    [
        step("same", DATABASE, protect=True),
        step("same", DATABASE, provider="newer"),
        step("same", urn("renamed", "aws:rds:Instance"), old={"urn": DATABASE}),
    ],
)
def test_an_option_a_provider_or_an_alias_is_saved_too(engine, quiet_change):
    engine.steps = [quiet_change]
    engine.converge()
    assert engine.touched(quiet_change["urn"], RECORD) == [quiet_change["urn"]]


@pytest.mark.parametrize("deleted", [NODE, DATABASE])
def test_what_depended_on_a_deleted_resource_is_included_or_pulumi_would_keep_that(engine, deleted):
    engine.state[-1] |= {"propertyDependencies": {"value": [deleted]}}
    engine.steps = [step("delete", deleted)]
    engine.converge()
    assert engine.touched(deleted, RECORD) == [deleted, RECORD]


def test_a_default_provider_that_nothing_uses_goes_with_the_next_update_but_causes_none(engine):
    engine.steps = [step("delete", old := urn("default_6", "pulumi:providers:aws"))]
    assert engine.converge().state == "unchanged"
    engine.steps.append(step("update", DATABASE))
    engine.converge(Reporter())
    assert engine.touched(old) == [old]


@pytest.mark.parametrize("operation", ["delete", "replace"])
@pytest.mark.parametrize("own", [DATABASE, SCRIPT])
def test_the_programs_own_deletions_are_shown_and_need_a_yes(engine, operation, own):
    engine.steps = [step(operation, own)]
    assert own.rpartition("::")[2] in "".join(plan_lines(engine.converge(dry_run=True)))
    with pytest.raises(NotConfirmed, match=operation):
        engine.converge(Reporter())
    assert engine.ups == []


def test_the_nodes_of_every_cluster_and_pool_are_shown_and_confirmed(engine):
    engine.reports = {"team": report("team-2"), "prod": report("prod-w-1")}
    engine.steps = [step("delete", NODE)]
    result = engine.converge()
    assert result.report is engine.reports["prod"]
    assert "team-2: leave" in plan_lines(result)
    assert sorted(engine.losses) == ["prod-w-1", "team-2"]


@pytest.mark.parametrize("component", [CLUSTER, POOL])
def test_no_yes_covers_a_cluster_or_a_pool_that_is_gone_but_a_plan_shows_it(engine, component):
    engine.steps = [step("delete", component), step("delete", NODE)]
    assert engine.converge(dry_run=True).state == "planned"
    with pytest.raises(BadInput, match="no longer declares"):
        engine.converge()
    assert engine.ups == []


def test_watch_creates_a_pool_but_no_cluster(engine):
    engine.steps = [step("create", urn("second", CLUSTER_TYPE))]
    with pytest.raises(BadInput, match="no TalosCluster second, and watch does not create one"):
        engine.converge(may_create=False)
    engine.steps = [step("create", POOL)]
    engine.converge(may_create=False)
    assert engine.touched(POOL, first := urn("team-contract", POOL_TYPE, "pulumi:index:Stash")) == [POOL, first]


def test_a_program_without_a_cluster_is_left_to_pulumi(engine, monkeypatch):
    monkeypatch.setattr(projects, "require_no_cluster", lambda _: None)
    engine.state, engine.reports, engine.steps = engine.state[len(OURS) :], {}, [step("update", DATABASE)]
    for may_create, words in ((True, "declares no TalosCluster"), (False, "watch does not create one")):
        with pytest.raises(BadInput, match=words):
            engine.converge(may_create=may_create)
    assert engine.ups == []


def outputs(old, new):
    return {"resOutputsEvent": {"metadata": step("same", ROOT, old={"outputs": old}, outputs=new)}}


def test_an_edit_that_changes_no_resource_is_saved(engine):
    engine.events = [outputs({"a": {"id": 1}}, {"a": {"id": 1, "unset": UNKNOWN, "@isPulumiResource": True}})]
    assert engine.converge().state == "unchanged"
    engine.reports = {"prod": report(is_declaration_saved=False)}
    assert engine.converge().state == "updated"
    engine.reports, engine.events = {"prod": report()}, [outputs({}, {"a": 1})]
    assert engine.converge().state == "updated"


def test_the_cluster_goes_on_alone_if_the_rest_cannot_be_planned(engine):
    engine.fails_whole, engine.steps = True, [step("update", NODE), step("update", RECORD)]
    with pytest.raises(PulumiError):
        engine.converge(dry_run=True)
    assert "the database does not answer" in str(engine.converge().error)
    assert engine.touched(NODE, RECORD) == [NODE]


def test_a_resource_that_only_the_update_declares_is_named(engine):
    engine.steps = [step("update", RECORD)]
    up = engine.up

    def up_with_more(*arguments, **options):
        engine.events = [{"resourcePreEvent": {"metadata": step("same", SCRIPT)}}]
        return up(*arguments, **options)

    engine.up = up_with_more
    assert engine.converge().warnings == ["The plan could not show script, so only the next run creates that."]


def test_only_what_our_resources_log_is_shown(engine, capsys):
    said = {ROOT: "a secret", SCRIPT: "a secret", NODE: "draining"}
    engine.steps = [step("update", NODE)]
    engine.events = [
        {"diagnosticEvent": {"urn": who, "message": text, "color": "never", "severity": "info"}}
        for who, text in said.items()
    ]
    engine.converge()
    shown = "".join(capsys.readouterr())
    assert ("draining" in shown, "secret" in shown) == (True, False)


def write(folder, name):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("changed")


@pytest.mark.parametrize("name", ["__main__.py", "Pulumi.dev.yaml", "lib/pools.ts", "patches/new.yaml"])
def test_a_program_that_changes_after_its_plan_is_not_run(engine, name):
    engine.steps, engine.after_preview = [step("update", RECORD)], lambda: write(engine.folder, name)
    with pytest.raises(TalostackError, match=r"^The program, whose newest file is .* changed after the plan"):
        engine.converge()
    assert engine.ups == []


def test_logs_hidden_files_and_installed_packages_are_not_the_program(engine):
    write(engine.folder, "env/pyvenv.cfg")
    before = (options := ProjectOptions(engine.folder, {})).digests()
    for name in ("watch.log", "kubeconfig", ".pulumi/stacks/dev.json", ".a.py", "env/lib/a.py", "node_modules/a/a.js"):
        write(engine.folder, name)
    assert options.digests() == before == Project(engine, "dev").digests


def test_code_and_config_outside_the_folder_count_if_the_project_names_them(tmp_path):
    for name in ("project/Pulumi.yaml", "code/__main__.py", "config/Pulumi.dev.yaml"):
        write(tmp_path, name)
    (tmp_path / "project/Pulumi.yaml").write_text("name: infra\nmain: ../code\nstackConfigDir: ../config\n")
    digests = ProjectOptions(tmp_path / "project", {}).digests()
    assert [Path(each).name for each in digests] == ["project", "code", "config"]


def test_a_half_written_project_file_is_bad_input(engine):
    (engine.folder / "Pulumi.yaml").write_text("name: infra\nresources: {a: [")
    options = ProjectOptions(engine.folder, {})
    assert options.digests()
    with pytest.raises(BadInput, match="not valid YAML"), projects.opened(options):
        pass


def test_backups_are_on_by_default_only_if_there_is_a_passphrase_for_them(engine):
    assert update_variables(Project(engine, "dev"), wanted=True) == {}
    engine.environment["PULUMI_CONFIG_PASSPHRASE"] = "a long passphrase"
    assert BY_COMMAND in update_variables(Project(engine, "dev"), wanted=True)
