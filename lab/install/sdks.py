"""The Go and .NET hosts. Only `make generate` and the tests of those SDKs need them, so `make lab` leaves them out."""

from pathlib import Path

from lab.install import cache, pulumi
from lab.install.__main__ import link
from lab.paths import LAB

MODULE = LAB / "tools/sdks"
LANGUAGES = ("go", "dotnet")


def _build(folder: Path) -> None:
    pulumi.go(MODULE, "build", *pulumi.NO_DWARF, "-o", folder / "host", ".")


def add_to(pulumi_home: Path) -> None:
    host = cache.entry("sdks", sorted(MODULE.iterdir()), _build) / "host"
    for language in LANGUAGES:
        link(pulumi_home / f"plugins/language-{language}-v3.246.0/pulumi-language-{language}", host)
