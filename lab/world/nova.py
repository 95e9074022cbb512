"""Reads the servers from Nova's tables."""

import base64
from dataclasses import dataclass
from sqlite3 import Connection, Row

from lab.server_marks import HARD_REBOOTS

_RUNNING = 1

_SERVERS = f"""
    SELECT *,
        (SELECT value FROM instance_system_metadata WHERE instance_uuid = instances.uuid AND deleted = 0
            AND key = 'image_hw_qemu_guest_agent') AS guest_agent,
        (SELECT value FROM instance_system_metadata WHERE instance_uuid = instances.uuid AND deleted = 0
            AND key = '{HARD_REBOOTS}') AS hard_reboots,
        (SELECT json_extract(flavor, '$.cur."nova_object.data".swap') FROM instance_extra
            WHERE instance_uuid = instances.uuid AND deleted = 0) AS flavor_swap,
        (SELECT supported_instances FROM compute_nodes WHERE host = instances.host AND deleted = 0) AS host_runs,
        (SELECT count(*) FROM instance_actions WHERE instance_uuid = instances.uuid AND message IS NULL
            AND action IN ('stop', 'reboot', 'resize', 'revertResize', 'migrate', 'shelve')) AS interruptions,
        (SELECT count(*) FROM instance_actions WHERE instance_uuid = instances.uuid AND message IS NULL
            AND action = 'rebuild') AS rebuilds
    FROM instances WHERE deleted = 0 AND vm_state IS NOT 'soft-delete' ORDER BY id
"""
_MAPPINGS = "SELECT * FROM block_device_mapping WHERE instance_uuid = ? AND deleted = 0 ORDER BY id"
_INTERFACES = "SELECT uuid, address FROM virtual_interfaces WHERE instance_uuid = ? AND deleted = 0 ORDER BY id"


@dataclass(frozen=True)
class Interface:
    port: str
    mac: str


@dataclass(frozen=True)
class Volume:
    id: str
    gigabytes: int


@dataclass(frozen=True)
class Scratch:
    gigabytes: int
    filesystem: str


@dataclass(frozen=True)
class Disks:
    root_gigabytes: int = 0
    boot_volume: str | None = None
    scratch: tuple[Scratch, ...] = ()
    swap_megabytes: int = 0
    volumes: tuple[Volume, ...] = ()
    """Apart from the boot volume."""


@dataclass(frozen=True)
class Server:
    id: str
    name: str
    running: bool
    busy: bool = False
    """Nova is in the middle of something, and the other fields may be half changed."""
    interruptions: int = 0
    """Counted, because a reboot or a resize can come and go between two looks."""
    hard_reboots: int = 0
    rebuilds: int = 0
    image: str | None = None
    architecture: str = "amd64"
    """Its hypervisor's."""
    user_data: bytes | None = None
    config_drive: bool = False
    guest_agent_device: bool = False
    disks: Disks = Disks()
    interfaces: tuple[Interface, ...] = ()


def read_servers(nova: Connection) -> dict[str, Server]:
    return {
        row["uuid"]: Server(
            id=row["uuid"],
            name=row["display_name"],
            running=row["power_state"] == _RUNNING and row["vm_state"] in ("active", "resized", "error"),
            # A row says `deleted` for a moment before it goes, which must not pass for a shutdown.
            busy=row["task_state"] is not None or row["vm_state"] in ("building", "deleted"),
            interruptions=row["interruptions"],
            hard_reboots=int(row["hard_reboots"] or 0),
            rebuilds=row["rebuilds"],
            image=row["image_ref"] or None,
            architecture="arm64" if "aarch64" in (row["host_runs"] or "") else "amd64",
            user_data=base64.b64decode(row["user_data"]) if row["user_data"] else None,
            config_drive=_is_true(row["config_drive"]),
            guest_agent_device=_is_true(row["guest_agent"]),
            disks=_disks(row, nova.execute(_MAPPINGS, [row["uuid"]]).fetchall()),
            interfaces=tuple(
                Interface(port, address.partition("/")[0]) for port, address in nova.execute(_INTERFACES, [row["uuid"]])
            ),
        )
        for row in nova.execute(_SERVERS)
    }


def _disks(server: Row, mappings: list[Row]) -> Disks:
    """Blank disks that the request maps take the place of the flavor's."""
    volumes = [row for row in mappings if row["volume_id"] and row["connection_info"] not in (None, "null")]
    boot = next((row for row in volumes if row["boot_index"] == 0), None)
    blanks = [row for row in mappings if (row["source_type"], row["destination_type"]) == ("blank", "local")]
    filesystem = {"linux": "ext4", "windows": "ntfs"}.get(server["os_type"], "vfat")
    scratch = [
        Scratch(row["volume_size"] or server["ephemeral_gb"], row["guest_format"] or filesystem)
        for row in blanks
        if row["guest_format"] != "swap"
    ]
    if server["ephemeral_gb"] and not scratch:
        scratch = [Scratch(server["ephemeral_gb"], filesystem)]
    swap = next((row["volume_size"] for row in blanks if row["guest_format"] == "swap"), server["flavor_swap"])
    return Disks(
        root_gigabytes=(boot["volume_size"] if boot else server["root_gb"]) or 0,
        boot_volume=boot["volume_id"] if boot else None,
        scratch=tuple(scratch),
        swap_megabytes=swap or 0,
        volumes=tuple(Volume(row["volume_id"], row["volume_size"] or 0) for row in volumes if row is not boot),
    )


def _is_true(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes")
