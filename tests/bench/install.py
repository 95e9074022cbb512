"""Builds the OpenStack provider for the OpenTofu recipe."""

import shutil
from pathlib import Path

from lab.install import cache, pulumi

_MODULE = "github.com/terraform-provider-openstack/terraform-provider-openstack/v3"
_ADDRESS = "registry.opentofu.org/terraform-provider-openstack/openstack"


def providers() -> Path:
    """For `tofu init -plugin-dir`: the very code that the lab's Pulumi plugin wraps, compiled the same way."""

    def build(folder: Path) -> None:
        version = pulumi.go(pulumi.PLUGINS, "list", "-m", "-f", "{{.Version}}", _MODULE)
        platform = "_".join(pulumi.go(pulumi.PLUGINS, "env", "GOOS", "GOARCH").split())
        binary = folder / _ADDRESS / version.removeprefix("v") / platform / f"terraform-provider-openstack_{version}"
        # Serving OpenTofu takes a few modules that the plugin does without, so Go completes a copy of its lists.
        folder.mkdir()
        for name in ("go.mod", "go.sum"):
            shutil.copy(pulumi.PLUGINS / name, folder)
        lists = ("-mod=mod", f"-modfile={folder / 'go.mod'}")
        pulumi.go(pulumi.PLUGINS, "build", *lists, *pulumi.NO_DWARF, "-o", binary, _MODULE)

    return cache.entry("tofu-providers", [Path(__file__), pulumi.PLUGINS / "go.mod"], build)
