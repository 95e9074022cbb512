"""The Pulumi CLI, its language hosts and the providers, built from Go modules."""

import functools
import re
import shutil
from pathlib import Path

from lab.install import cache, conda
from lab.paths import LAB

CLI = LAB / "tools/cli"
PLUGINS = LAB / "tools/plugins"
SDK = "github.com/pulumi/pulumi/sdk/v3"
# From this release on, Go fetches the toolchain that a go.mod asks for.
OLDEST_GO = (1, 21)
# Nobody debugs these binaries, and the debugger's tables take a good part of the build.
NO_DWARF = ("-gcflags=all=-dwarf=false", "-gcflags=std=", "-ldflags=-s -w")


@functools.cache
def _go_binary() -> str:
    if installed := shutil.which("go"):
        version = re.search(r"go(\d+)\.(\d+)", cache.run(installed, "version"))
        if version and (int(version[1]), int(version[2])) >= OLDEST_GO:
            return installed
    return str(conda.environment("go", "go-nocgo=1.26") / "bin/go")


def go(module: Path, *arguments: str | Path) -> str:
    return cache.run(_go_binary(), *arguments, cwd=module, env={"GOTOOLCHAIN": "auto", "GOWORK": "off"})


def _inputs(module: Path, *packages: str) -> list[Path]:
    sources = [path for package in packages for path in sorted((module / package).glob("*.go"))]
    return [Path(__file__), module / "go.mod", module / "go.sum", *sources]


def _build_cli(folder: Path) -> None:
    print("A first build takes about ten minutes on two cores.", flush=True)
    binaries = folder / "bin"
    binaries.mkdir(parents=True)
    version = go(CLI, "list", "-m", "-f", "{{.Version}}", SDK)
    flags = [
        "-tags",
        "osusergo,grpcnotrace",
        "-ldflags",
        f"-s -w -X {SDK}/go/common/version.Version={version}",
    ]
    go(CLI, "build", *NO_DWARF, *flags, "-o", binaries / "pulumi", "github.com/pulumi/pulumi/pkg/v3/cmd/pulumi")
    runner = binaries / "pulumi-language-python-exec"
    shutil.copyfile(Path(go(CLI, "list", "-m", "-f", "{{.Dir}}", SDK), "python/cmd", runner.name), runner)
    runner.chmod(0o755)
    go(PLUGINS, "build", *NO_DWARF, "-o", binaries, "github.com/pulumi/pulumi-yaml/cmd/pulumi-language-yaml")
    go(PLUGINS, "build", *NO_DWARF, "-o", binaries / "pulumi-language-python", "./langhost")
    (binaries / "pulumi-language-nodejs").hardlink_to(binaries / "pulumi-language-python")


def _build_providers(folder: Path) -> None:
    for name in ("command", "openstack"):
        go(PLUGINS, "build", *NO_DWARF, "-o", folder / f"pulumi-resource-{name}", f"./{name}")


def cli() -> Path:
    return cache.entry("pulumi", [*_inputs(CLI), *_inputs(PLUGINS, "langhost")], _build_cli)


def providers() -> Path:
    return cache.entry("providers", _inputs(PLUGINS, "command", "openstack"), _build_providers)
