"""What the real engine does with a program's other resources under our targets. An empty component is the cluster."""

import json
import subprocess

import pytest

from lab import environment
from talostack.spec.tokens import CLUSTER_TYPE

pytestmark = pytest.mark.thorough
START = f"""
import pulumi
from pulumi import ResourceOptions as Options
from pulumi_command.local import Command

cluster = pulumi.ComponentResource({CLUSTER_TYPE!r}, "prod")
pulumi.Stash("prod-contract", input="v1.12", opts=Options(parent=cluster))

def file(name, version=1, **options):
    words = dict(create=f"touch {{name}}; echo {{name}}", delete=f"rm {{name}}", triggers=[version])
    return Command(name, **words, opts=Options(delete_before_replace=True, **options))
"""


class Program:
    def __init__(self, folder):
        self.path, self.variables = folder / "program", environment.for_pulumi(folder)
        self.path.mkdir()
        (self.path / "Pulumi.yaml").write_text("name: infra\nruntime: python\n")
        self.run("pulumi", "stack", "init", "dev")

    def run(self, *argv):
        done = subprocess.run(argv, cwd=self.path, env=self.variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def converge(self, code):
        (self.path / "__main__.py").write_text(START + code)
        return json.loads(self.run("talostack", "converge", "--yes", "-o", "json"))["parts"][0]

    def files(self):
        return sorted(each.name for each in self.path.iterdir() if each.is_file() and not each.suffix)

    def assert_settled(self):
        self.run("pulumi", "preview", "--expect-no-changes")


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path)


def test_a_resource_goes_although_an_unchanged_one_depended_on_it(program):
    program.converge("file('b', depends_on=[file('a')])")
    assert program.converge("file('b')")["deletions"] == ["delete step a"]
    assert program.files() == ["b"]
    program.assert_settled()


def test_what_the_plan_kept_is_neither_deleted_nor_replaced(program):
    program.converge("file('a'); file('b')")
    program.converge("file('c')\nif pulumi.runtime.is_dry_run():\n    file('a'); file('b')\nelse:\n    file('b', 2)")
    assert program.files() == ["a", "b", "c"]
    assert program.converge("file('a'); file('b'); file('c')")["state"] == "unchanged"


def test_options_and_outputs_are_saved_once(program):
    program.converge("file('a')")
    edit = "pulumi.export('whole', file('a', protect=True)); pulumi.export('key', pulumi.Output.secret('x'))"
    assert [program.converge(edit)["state"] for _ in range(2)] == ["updated", "unchanged"]
    resources = json.loads(program.run("pulumi", "stack", "export"))["deployment"]["resources"]
    assert [each["urn"][-3:] for each in resources if each.get("protect")] == ["::a"]
    assert program.converge(f"{edit}; pulumi.export('more', 1)")["state"] == "updated"
    assert program.run("pulumi", "stack", "output", "more").strip() == "1"


def test_what_a_preview_cannot_show_waits_for_the_next_run_also_if_the_project_always_refreshes(program):
    program.converge("")
    with (program.path / "Pulumi.yaml").open("a") as project:
        project.write("options: {refresh: always}\n")
    edit = "file('a').stdout.apply(lambda _: file('b'))"
    assert program.converge(edit)["warnings"] == ["The plan could not show b, so only the next run creates that."]
    assert program.files() == ["a"]
    program.converge(edit)
    assert program.files() == ["a", "b"]
