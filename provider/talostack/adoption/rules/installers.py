"""Derives the inputs with which a pool's next upgrade installs what its nodes run today."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from talostack.machineconfig.boot import Schematic
from talostack.spec import versions
from talostack.spec.images import repository

_STOCK = "ghcr.io/siderolabs/installer"
_FROM_FACTORY = re.compile(r"(?P<host>.+)/(?P<kind>([\w-]+-)?installer)(?P<secure>-secureboot)?/[0-9a-f]{64}")


@dataclass(frozen=True)
class Installed:
    image: str
    """The installer in the node's config. A manual upgrade does not change it, so the other fields take priority."""
    schematic: str | None
    extensions: tuple[str, ...]
    platform: str
    secure_boot: bool = False

    @property
    def is_own_build(self) -> bool:
        source = repository(self.image)
        return source not in ("", _STOCK) and not _FROM_FACTORY.fullmatch(source)


def pool_inputs(node: Installed, talos: str, factory: str) -> dict[str, Any]:
    """Returns the pool's inputs. `talos` is the node's version, and `factory` the URL of the default Image Factory."""
    source, plain = repository(node.image), Schematic().id
    running = node.schematic or plain
    if node.is_own_build:
        follows_version = re.fullmatch(r"(:v\d+\.\d+\.\d+)?", node.image.removeprefix(source))
        return {"installer": source if follows_version else node.image}
    is_stock = (source, node.platform, running, node.secure_boot) == (_STOCK, "metal", plain, False)
    if is_stock and versions.has_stock_installer(talos):
        return {"installer": source}
    named, default = _FROM_FACTORY.fullmatch(source), urlsplit(factory).netloc
    # On a cloud, another platform's installer would bring another platform's kernel arguments.
    kind = named["kind"] if named and node.platform == "metal" else f"{node.platform}-installer"
    by_firmware = "-secureboot" if node.secure_boot else ""
    secure = (named and named["secure"]) or by_firmware
    installer = f"{named['host'] if named else default}/{kind}{secure}/{running}"
    if installer != f"{default}/{node.platform}-installer{by_firmware}/{running}":
        return {"installer": installer}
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
