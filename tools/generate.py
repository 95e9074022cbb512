"""Writes schema.json, the SDKs, the reference and the protobuf classes. With --check, fails if any is stale."""

import json
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from lab import environment
from lab.install import conda, sdks
from talostack.plugin.schema import package_schema
from tools.reference import reference

ROOT = Path(__file__).resolve().parent.parent
PROTO = "talostack/clients/talos/messages"
# The oldest protobuf that Pulumi allows. Newer runtimes load its code, but older ones reject a newer protoc's.
PROTOC = "libprotobuf=3.20.3"
GENERATED = (f"provider/{PROTO}_pb2.py", f"provider/{PROTO}_pb2.pyi", "schema.json", "docs/reference/inputs.md", "sdk")
_BUILT = {"__pycache__", "node_modules", "bin", "package-lock.json"}


def generate(folder: Path) -> None:
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    (folder / "schema.json").write_text(json.dumps(package_schema(version), indent=2) + "\n")
    (folder / "docs/reference").mkdir(parents=True)
    (folder / "docs/reference/inputs.md").write_text(reference())
    (folder / "provider").mkdir()
    protoc = [str(conda.environment("protoc", PROTOC) / "bin/protoc"), f"--proto_path={ROOT / 'provider'}"]
    subprocess.run([*protoc, "--python_out=provider", "--pyi_out=provider", f"{PROTO}.proto"], cwd=folder, check=True)
    variables = environment.for_pulumi(folder)
    sdks.add_to(Path(variables["PULUMI_HOME"]))
    for language in ("python", "nodejs", "go"):
        command = ["pulumi", "package", "gen-sdk", "./schema.json", "--language", language, "--out", "sdk"]
        subprocess.run(command, cwd=folder, env=variables, check=True, stdout=subprocess.DEVNULL)
    # The wheel holds the provider too. If it asked for one, Pulumi would try to download that wherever it is installed.
    (folder / "sdk/python/pulumi_talostack/pulumi-plugin.json").write_text('{\n  "resource": false\n}\n')


def contents(folder: Path) -> dict[Path, bytes]:
    paths = (path for name in GENERATED for path in [folder / name, *(folder / name).rglob("*")] if path.is_file())
    files = {path.relative_to(folder): path for path in paths}
    return {name: path.read_bytes() for name, path in files.items() if not _BUILT & set(name.parts)}


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        generate(Path(name))
        fresh, present = contents(Path(name)), contents(ROOT)
        stale = sorted(path for path in fresh.keys() | present.keys() if fresh.get(path) != present.get(path))
        if "--check" in sys.argv and stale:
            sys.exit(f"Stale: {', '.join(map(str, stale))}. Run `make generate`.")
        for path in stale:
            (ROOT / path).unlink(missing_ok=True)
            if path in fresh:
                (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(Path(name, path), ROOT / path)


if __name__ == "__main__":
    main()
