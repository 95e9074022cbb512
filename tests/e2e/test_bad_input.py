"""Bad input fails the preview with every problem at once, and nothing is made."""

import json
import re
import subprocess
import textwrap

import pytest
import yaml

from lab import environment
from support.runner import lend_node_modules
from support.stack import Stack, declaration

PROGRAM = """\
import json, pathlib
import pulumi, pulumi_openstack as openstack, pulumi_talostack as talostack

given = json.loads(pathlib.Path("inputs.json").read_text())
given["control_plane"], given["node_overrides"] = given.pop("controlPlane"), given.pop("nodeOverrides")
"""


@pytest.fixture
def python_stack(lab, tmp_path, request):
    """YAML's own type checker would refuse some of these before the provider sees them."""

    def make(spec, extra="", **options):
        (tmp_path / "inputs.json").write_text(json.dumps(spec))
        (tmp_path / "Pulumi.yaml").write_text(f"name: bad-{abs(hash(request.node.name))}\nruntime: python\n")
        (tmp_path / "__main__.py").write_text(
            f'{PROGRAM}{textwrap.dedent(extra)}\ntalostack.TalosCluster("bad", **given)\n'
        )
        return Stack(lab, tmp_path, **options)

    return make


def problems_in(output):
    lines = (line.strip().removeprefix("- ") for line in output.splitlines() if line.strip().startswith("- "))
    return dict(line.split(": ", 1) for line in lines)


def test_every_problem_is_named_at_once_and_nothing_is_made(lab, python_stack):
    """R23, R25."""
    spec = declaration(control_planes=2, kubernetes="1.29.0")
    spec["talos"] |= {"extensions": ["siderolabs/iscsi-tool"]}
    spec["talos"]["configPatches"] = [
        "[{op: remove, path: /machine/network}]",
        "machine: {network: {hostname: x}}",
        "machine: {sysctl: {}}",
    ]
    spec["kubernetes"]["podCidrs"] = ["10.0.0.0/16"]
    spec["openstack"] |= {"externalNetwork": "internet", "keyPair": "absent", "api": {"floatingIp": "203.0.113.254"}}
    spec["controlPlane"] |= {"flavor": "huge", "zones": ["az9"]}
    spec["workers"] = {"general": {"flavour": "small"}, "Big_Pool": {"flavor": "small"}}
    spec["labels"] = {"team": "two words"}
    stack = python_stack(spec)

    found = problems_in(output := stack.up(ok=False))

    assert "Traceback" not in output
    expected = {
        "workers.general.flavour": "Did you mean 'flavor'?",
        "workers.Big_Pool": "host name",
        "labels.team": "not a label value",
        "kubernetes.version": "1.30 to 1.35",
        "controlPlane.count": "odd number",
        "kubernetes.podCidrs": "overlaps",
        "talos.configPatches[0]": "merge patch",
        "talos.configPatches[1]": "machine.network.hostname",
        "talos.configPatches[2]": "sysctl",
        "talos.extensions": "Did you mean 'iscsi-tools'?",
        "controlPlane.flavor": "no flavor 'huge'",
        "controlPlane.zones": "az1",
        "openstack.externalNetwork": "no external network 'internet'",
        "openstack.keyPair": "no key pair 'absent'",
        "openstack.api.floatingIp": "no floating IP",
    }
    assert found.keys() == expected.keys()
    assert [field for field, words in expected.items() if words not in found[field]] == []
    assert "openstack:" not in stack.export().replace("providers:openstack:", "")


def test_too_little_quota_is_refused_for_servers_addresses_and_groups(python_stack):
    spec = declaration(workers=11)
    spec["workers"]["general"] |= {"antiAffinity": "soft", "bootVolume": {"sizeGb": 100}}
    output = python_stack(spec, env={"OS_CLOUD": "tight"}).preview(ok=False)
    for words in ("14 more instances", "28 more cores", "11 more volumes", "1100 more GiB", "a server group to 10"):
        assert words in output


@pytest.mark.thorough
def test_a_quota_that_cannot_be_read_is_a_warning(lab, python_stack):
    spec = declaration()
    spec["workers"]["general"]["bootVolume"] = {"sizeGb": 20}
    stack = python_stack(spec)
    lab.fault("cinder", "answers-503")
    try:
        assert "warning: openstack: the volume quota cannot be read" in stack.preview()
    finally:
        lab.fault("cinder", "clear")


def test_wrong_credentials_are_one_problem_beside_the_others(lab, python_stack):
    stack = python_stack(declaration(control_planes=4), env={"OS_CLIENT_CONFIG_FILE": "clouds.yaml"})
    clouds = yaml.safe_load(lab.state.clouds_yaml.read_text())
    clouds["clouds"]["demo"]["auth"]["application_credential_secret"] = "wrong"
    (stack.folder / "clouds.yaml").write_text(json.dumps(clouds))
    found = problems_in(stack.preview(ok=False))
    assert found.keys() == {"openstack", "controlPlane.count"}
    assert "OS_CLOUD" in found["openstack"]


@pytest.mark.thorough
def test_a_count_that_is_not_known_yet_is_refused(python_stack):
    extra = 'given["control_plane"]["count"] = openstack.networking.Network("other").mtu'
    found = problems_in(python_stack(declaration(), extra).preview(ok=False))
    assert list(found) == ["controlPlane.count"]
    assert "not known" in found["controlPlane.count"]


POOL = {"joinToken": "cut", "talos": {"version": "v1.12.6"}, "kubernetes": {"version": "1.34.3"}}
IN_EACH_LANGUAGE = {
    "python": (
        "__main__.py",
        f"import pulumi_talostack\npulumi_talostack.WorkerPool('bad', join_token='cut', talos={POOL['talos']}, "
        f"kubernetes={POOL['kubernetes']})",
    ),
    "nodejs": (
        "index.ts",
        'import * as pulumi from "@pulumi/pulumi";\n'
        f'new pulumi.ComponentResource("talostack:index:WorkerPool", "bad", {json.dumps(POOL)}, {{}}, true);',
    ),
    "yaml": (
        "Main.yaml",
        json.dumps({"resources": {"bad": {"type": "talostack:index:WorkerPool", "properties": POOL}}}),
    ),
}


@pytest.mark.thorough
@pytest.mark.parametrize("language", IN_EACH_LANGUAGE)
def test_no_program_prints_its_stack_after_the_problems(tmp_path, language):
    (folder := tmp_path / "program").mkdir()
    (folder / "Pulumi.yaml").write_text(f"name: bad\nruntime: {language}\n")
    file, program = IN_EACH_LANGUAGE[language]
    (folder / file).write_text(program)
    if language == "nodejs":
        lend_node_modules(folder)

    def pulumi(*arguments):
        argv, variables = ["pulumi", *arguments, "--non-interactive"], environment.for_pulumi(tmp_path)
        return subprocess.run(argv, cwd=folder, env=variables, capture_output=True, text=True, timeout=300)

    pulumi("stack", "init", "dev").check_returncode()
    for result in (pulumi("preview"), pulumi("up", "--yes", "--skip-preview")):
        output = result.stdout + result.stderr
        assert result.returncode
        assert output.count("- joinToken: it is not a join token") == 1, output
        assert not re.search(r"Traceback|unhandled exception|\n\s+at \S", output), output
