"""An OpenID Connect provider and kubectl's plugin for it, which only their test installs."""

from pathlib import Path

from lab.install import cache, node, pulumi
from lab.paths import LAB

KUBELOGIN = LAB / "tools/kubelogin"


def provider_module() -> Path:
    return node.modules(node.runtime(), "oidc-provider") / "node_modules/oidc-provider/lib/index.js"


def kubelogin() -> Path:
    def build(folder: Path) -> None:
        pulumi.go(KUBELOGIN, "build", *pulumi.NO_DWARF, "-o", folder / "kubelogin", "github.com/int128/kubelogin")

    return cache.entry("kubelogin", [KUBELOGIN / "go.mod", KUBELOGIN / "go.sum"], build) / "kubelogin"
