"""Pulumi's Kubernetes plugin. Only the tests of pods need it, so `make lab` leaves it out."""

import sys
from pathlib import Path

from lab.errors import LabError
from lab.install import cache, pulumi
from lab.install.__main__ import link
from lab.paths import LAB
from lab.pulumi_home import KUBERNETES

MODULE = LAB / "tools/kubernetes"
# Unoptimised code compiles faster. The last match counts: the standard library is in Go's cache from the other
# builds, and protobuf and YAML read the API server's large schema at each start.
FLAGS = (
    "-gcflags=all=-N -l -dwarf=false",
    "-gcflags=std=",
    "-gcflags=google.golang.org/protobuf/...=-dwarf=false",
    "-gcflags=gopkg.in/...=-dwarf=false",
    "-ldflags=-s -w",
)


def _build(folder: Path) -> None:
    pulumi.go(MODULE, "build", *FLAGS, "-o", folder / "pulumi-resource-kubernetes", ".")


def plugin() -> Path:
    sources = sorted(path for path in MODULE.rglob("*") if path.is_file())
    return cache.entry("kubernetes", [*FLAGS, *sources], _build)


def install() -> None:
    link(KUBERNETES, plugin())


if __name__ == "__main__":
    try:
        install()
    except LabError as error:
        sys.exit(str(error))
