"""The inputs that make a pool's next upgrade install what its nodes run today."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from talostack.machineconfig.boot import Schematic
from talostack.spec.images import repository

_STOCK = "ghcr.io/siderolabs/installer"
_FROM_FACTORY = re.compile(r"(?P<host>.+)/(?P<kind>([\w-]+-)?installer)(?P<secure>-secureboot)?/[0-9a-f]{64}")


@dataclass(frozen=True)
class Installed:
    image: str
    """What its config names. An upgrade by hand does not change that, so the other fields count for more."""
    schematic: str | None
    extensions: tuple[str, ...]
    platform: str
    secure_boot: bool = False

    @property
    def is_own_build(self) -> bool:
        source = repository(self.image)
        return source not in ("", _STOCK) and not _FROM_FACTORY.fullmatch(source)


def pool_inputs(node: Installed, factory: str) -> dict[str, Any]:
    """`factory` is the URL of the one that a declaration uses by default."""
    source, plain = repository(node.image), Schematic().id
    running = node.schematic or plain
    if node.is_own_build:
        follows_version = re.fullmatch(r"(:v\d+\.\d+\.\d+)?", node.image.removeprefix(source))
        return {"installer": source if follows_version else node.image}
    if (source, node.platform, running, node.secure_boot) == (_STOCK, "metal", plain, False):
        return {"installer": source}
    named, default = _FROM_FACTORY.fullmatch(source), urlsplit(factory).netloc
    # On a cloud, another platform's installer would bring another platform's kernel arguments.
    kind = named["kind"] if named and node.platform == "metal" else f"{node.platform}-installer"
    secure = "-secureboot" * bool(node.secure_boot or (named and named["secure"]))
    wanted = f"{named['host'] if named else default}/{kind}{secure}/{running}"
    if wanted != f"{default}/{node.platform}-installer{'-secureboot' * node.secure_boot}/{running}":
        return {"installer": wanted}
    firmware: dict[str, Any] = {"secureBoot": True} if node.secure_boot else {}
    official = tuple(sorted(f"siderolabs/{name}" for name in node.extensions))
    if Schematic(official).id == running != plain:
        return firmware | {"extensions": list(official)}
    return firmware if running == plain else firmware | {"schematic": running}


def caveat(node: Installed) -> str | None:
    if node.is_own_build:
        return f"upgrades use {node.image}, which Talostack cannot check. Publish it for each Talos version first"
    if node.extensions and not node.schematic:
        return f"no Image Factory built its image, so an upgrade would drop {', '.join(node.extensions)}. Declare them"
    return None
