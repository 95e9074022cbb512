"""The .NET SDK is generated, but never compiled."""

import json
import re
import subprocess
from pathlib import Path

from lab import environment
from lab.install import sdks
from talostack.plugin.schema import COMPONENTS, package_schema


def test_every_component_gets_a_class_and_no_member_has_its_classs_name(tmp_path, web):
    """C# refuses such a member, and the generator does not rename it."""
    web.pages["/logo.png"] = b"logo"
    (tmp_path / "schema.json").write_text(json.dumps(package_schema("1.0.0") | {"logoUrl": f"{web.url}/logo.png"}))
    variables = environment.for_pulumi(tmp_path)
    sdks.add_to(Path(variables["PULUMI_HOME"]))
    command = ["pulumi", "package", "gen-sdk", "./schema.json", "--language", "dotnet"]
    subprocess.run(command, cwd=tmp_path, env=variables, check=True)

    source = "".join(file.read_text() for file in (tmp_path / "sdk/dotnet").rglob("*.cs"))
    _, *parts = re.split(r"\bclass (\w+)", source)
    classes = list(zip(parts[::2], parts[1::2], strict=True))
    assert {token.rpartition(":")[2] for token in COMPONENTS} <= dict(classes).keys()
    members = {(name, member) for name, body in classes for member in re.findall(r"public .*? (\w+)(?:;| \{|\n)", body)}
    assert {("TalosCluster", "Kubeconfig"), ("PoolArgs", "Labels")} <= members
    assert [name for name, member in members if name == member] == []
    assert (tmp_path / "sdk/dotnet/Pulumi.Talostack.csproj").exists()
