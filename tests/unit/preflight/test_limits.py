"""Input past a limit is refused at once, and what users really bring is not."""

import json
import subprocess
import sys

import pytest

from talostack.machineconfig.patches import read_patches
from talostack.spec import checks
from talostack.spec.limits import MIB
from unit.declarations import declare, patched, run_preflight

# Without the limits, each of the files below takes gigabytes or minutes.
CAPPED = """
import resource, sys
from pathlib import Path
from talostack.errors import TalostackError
from talostack.operations import validate
from talostack.operations.validate import read_files

resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))
for name in sys.argv[1:]:
    try:
        print("accepted", validate.validate(read_files(Path(name))))
    except TalostackError as error:
        print(*str(error).split())
"""
# With no Talos version there is no rendering, which would only add time.
HEAD = "name: prod\ncontrolPlane: {flavor: a}\n"
LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20))


def wide(size, times):
    return f"{{a: &a {'x' * size}, b: [{'*a,' * times}]}}"


def pools(count, pool):
    return f"workers: {{p: &p {pool}, {', '.join(f'p{n}: *p' for n in range(count - 1))}}}"


TOO_MUCH = {
    "past 1,000,000 keys and values": LAUGHS,
    "past 64 MiB, with its aliases": f"labels: {wide(MIB, 100_000)}",
    "nests more than 100 deep": "a:\n" + "- " * 1_000_000,
    "it has 2,000 pools": pools(2000, "{count: 0}"),
    "1,000,003 nodes": pools(1000, "{count: 1000}"),
    "100,003 nodes": pools(100, f"{{machines: {{{', '.join(f'm{n}: ' for n in range(1000))}}}}}"),
    "it has 20,000 entries": f"nodeOverrides: {{{', '.join(f'n{n}: ' for n in range(20_000))}}}",
    "larger than 15 MiB": f"talos: {{configPatches: ['{wide(1000, 20_000)}']}}",
    "takes the patches past 64 MiB": f"talos: {{configPatches: [&t '{wide(10_000, 1400)}'{', *t' * 2000}]}}",
}


def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    files = [tmp_path / f"{index}.yaml" for index in range(len(TOO_MUCH) + 1)]
    for file, text in zip(files, TOO_MUCH.values(), strict=False):
        file.write_text(HEAD + text)
    with files[-1].open("wb") as sparse:
        sparse.truncate(4 << 30)
    result = subprocess.run([sys.executable, "-c", CAPPED, *files], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    for cause, answer in zip([*TOO_MUCH, "larger than 64 MiB"], result.stdout.splitlines(), strict=True):
        assert cause in answer


def manifest(name, size):
    return {"cluster": {"inlineManifests": [{"name": name, "contents": "# a line\n" * (size // 9)}]}}


def test_patches_that_only_together_outgrow_a_node_are_refused():
    [problem] = run_preflight(patched(*({"machine": {key: "x" * 8 * MIB}} for key in "ab"))).problems
    assert "with the other patches of prod-controlplane-1, it is past 15 MiB" in problem.cause


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_manifests_of_several_megabytes_pass(form):
    patches, problems = read_patches(declare(patched(form(manifest("crds", 5 * MIB)))).spec)
    assert (len(patches), problems) == (1, [])


def test_five_hundred_machines_pass_with_a_patch_each():
    rack = {f"m{n}": {"address": f"10.1.{n // 250}.{n % 250 + 1}", "installDisk": "/dev/sda"} for n in range(500)}
    overrides = {name: {"configPatches": ["machine: {sysctls: {a: 1}}"]} for name in rack}
    room = {"kubernetes": {"podCidrs": ["10.244.0.0/15"]}}
    declaration = declare(room, {"workers": {"rack": {"machines": rack}}, "nodeOverrides": overrides})
    patches, problems = read_patches(declaration.spec)
    assert [each for each in (*checks.check(declaration), *problems) if not each.warning] == []
    assert len(patches) == 500


def test_as_many_nodes_as_kubernetes_takes_pass():
    workers = {f"p{n}": {"flavor": "a", "count": count} for n, count in enumerate([1000] * 4 + [999])}
    room = {"kubernetes": {"podCidrs": ["10.128.0.0/9"]}, "openstack": {"network": {"cidr": "10.0.0.0/16"}}}
    assert checks.check(declare(room, {"workers": workers})) == []
