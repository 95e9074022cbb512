"""The kind of a failure reaches the command as data, through the real Pulumi CLI."""

import json
import shlex
import shutil
import sys

import pytest

from lab import environment
from talostack.errors import BadInput, Incomplete, Locked, PlanExceeded, TalostackError
from talostack.nodes import reporting
from talostack.operations import projects
from talostack.operations.init import edits
from talostack.project import programs
from talostack.project.engine import Engine
from talostack.project.folder import ProjectOptions
from talostack.project.provider_errors import PulumiError

STEP = """
import sys
from talostack import errors
from talostack.nodes import reporting
reporting.record_failure(getattr(errors, sys.argv[1])(sys.argv[2]))
sys.exit(sys.argv[2])
"""


def failure_of_a_step(folder, kind, message):
    variables = environment.for_pulumi(folder)
    command = shlex.join([sys.executable, "-c", STEP, kind.__name__, message])
    step = {"type": "command:local:Command", "properties": {"create": command}}
    (folder / "Pulumi.yaml").write_text(json.dumps({"name": "own", "runtime": "yaml", "resources": {"step": step}}))
    engine = Engine((shutil.which("pulumi", path=variables["PATH"]), "3.246.0"), folder, variables, ["hunter22"])
    engine.create("dev")
    with pytest.raises(TalostackError) as failure:
        engine.up("dev", None, lambda _: None, [])
    return failure.value


def test_a_steps_failure_keeps_its_kind_whatever_its_message_says(tmp_path):
    error = failure_of_a_step(tmp_path, Incomplete, "Any text\n  with hunter22")
    assert (type(error), str(error)) == (Incomplete, "Any text\n  with REDACTED")


def test_a_message_alone_decides_nothing(tmp_path):
    error = failure_of_a_step(tmp_path, TalostackError, "Another run holds the cluster's lease: 2 problems in the")
    assert (type(error), error.exit_code) == (PulumiError, 1)


def test_the_providers_refusal_is_bad_input_and_is_shown_once(tmp_path):
    (folder := tmp_path / "prod").mkdir()
    variables = environment.for_pulumi(tmp_path)
    for edit in edits(folder, variables, "prod", lambda name: f"name: {name}\nlables: {{a: b}}\n"):
        edit.apply()
    with projects.opened(ProjectOptions(folder, variables)) as project, project.engine.scratch("prod") as engine:
        with pytest.raises(BadInput) as failure:
            engine.preview("prod", programs.cluster(project.files))
        assert str(failure.value).count("lables: unknown key") == 1


@pytest.mark.parametrize("kind", [BadInput, Locked, PlanExceeded, Incomplete])
def test_a_record_is_read_back_also_before_a_line_that_was_cut_short(tmp_path, monkeypatch, kind):
    (file := tmp_path / "failures").touch()
    monkeypatch.setenv(reporting.FAILURES, str(file))
    reporting.record_failure(type("Special", (kind,), {})("two\nlines"))
    file.write_text(file.read_text() + '{"kind": "bad-in')
    found = reporting.recorded_failure(file)
    assert (type(found), str(found)) == (kind, "two\nlines")


def test_a_run_that_outlives_its_command_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv(reporting.FAILURES, str(tmp_path / "gone"))
    reporting.record_failure(Locked("held"))
    assert list(tmp_path.iterdir()) == []


def test_only_a_creation_may_find_that_its_stack_exists(tmp_path):
    pulumi = tmp_path / "pulumi"
    pulumi.write_text("#!/bin/sh\necho 'error: .pulumi/stacks/dev.json.tmp: file already exists' >&2; exit 1\n")
    pulumi.chmod(0o755)
    engine = Engine((str(pulumi), "3.246.0"), tmp_path, {"PULUMI_HOME": str(tmp_path)}, ())
    engine.create("dev")
    with pytest.raises(PulumiError, match="already exists"):
        engine.overwrite("dev", {})
