"""The files of `machine.files`, which Talos writes once in each boot, and how a static pod finds them."""

from pathlib import PurePosixPath

from lab.talos.config import Json, dig
from lab.talos.system import System


def write_at_boot(system: System) -> None:
    """Only files under /var are kept. They outlive the setting that wrote them."""
    for file in system.config.get("machine.files", []):
        if file["path"].startswith("/var/") and file["op"] != "append":
            system.disk.ephemeral.files[file["path"]] = file


def seen_by_pod(system: System, section: Json, path: str) -> str | None:
    """Returns the text at a path in a static pod. The pod runs as nobody, so everybody must be able to read it."""
    for volume in dig(section, "extraVolumes", []):
        if PurePosixPath(path).is_relative_to(volume["mountPath"]):
            on_host = PurePosixPath(volume["hostPath"]) / PurePosixPath(path).relative_to(volume["mountPath"])
            file = system.disk.ephemeral.files.get(str(on_host))
            return str(file["content"]) if file and int(str(file.get("permissions", 0)), 0) & 0o004 else None
    return None
