"""Talos's protobuf types, read from the talosctl binary, so that no .proto file is copied."""

import functools
import mmap
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool

_PACKAGES = ("machine", "cluster", "storage", "cosi.resource", "cosi.resource.meta", "inspect", "time")
_SERVICES = (
    "machine.MachineService",
    "cluster.ClusterService",
    "storage.StorageService",
    "cosi.resource.State",
    "inspect.InspectService",
    "time.TimeService",
)
# A serialized file descriptor starts with its name and package, and ends with its syntax.
_START = re.compile(rb"\n([\x08-\x7f])([\w/.\-]+\.proto)\x12")
_LAST_FIELD = b"b\x06proto3"


def encode(name: str, fields: Mapping[str, Any]) -> bytes:
    return bytes(_message_class(name)(**fields).SerializeToString())


def decode(name: str, data: bytes) -> Any:
    return _message_class(name).FromString(data)


def method(path: str) -> MethodDescriptor:
    """The descriptor for a path such as `/machine.MachineService/Version`."""
    found: MethodDescriptor = _pool().FindMethodByName(path[1:].replace("/", "."))
    return found


def method_paths() -> list[str]:
    return [
        f"/{service.full_name}/{each.name}"
        for service in map(_pool().FindServiceByName, _SERVICES)
        for each in service.methods
    ]


def wire_field(number: int, value: bytes) -> bytes:
    """A length-delimited field, for the few messages that talosctl has no descriptor of."""
    head, size = [number << 3 | 2], len(value)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + value


def wire_fields(data: bytes) -> dict[int, bytes]:
    fields, position = {}, 0
    while position < len(data):
        size, start = _varint(data, position + 1)
        fields[data[position] >> 3], position = data[start : start + size], start + size
    return fields


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


@functools.cache
def _pool() -> Any:
    talosctl = shutil.which("talosctl")
    if talosctl is None:
        raise FileNotFoundError("talosctl is not on PATH")
    files, pool = _scan(Path(talosctl)), DescriptorPool()

    @functools.cache
    def add(name: str) -> None:
        for dependency in files[name].dependency:
            add(dependency)
        pool.AddSerializedFile(files[name].SerializeToString())

    for name, file in files.items():
        if file.package in _PACKAGES:
            add(name)
    return pool


def _scan(binary: Path) -> dict[str, FileDescriptorProto]:
    files = {}
    with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        hit = 0
        while (hit := data.find(b".proto\x12", hit + 1)) > 0:
            for match in _START.finditer(data, hit - 130, hit + 7):
                if match[1][0] == len(match[2]):
                    raw = data[match.start() : _end(data, match.start())]
                    files[match[2].decode()] = FileDescriptorProto.FromString(raw)
    return files


def _end(data: mmap.mmap, position: int) -> int:
    """Returns where a descriptor ends. Go stores no length, so this reads fields while their numbers rise."""
    last = 0
    while data[position : position + len(_LAST_FIELD)] != _LAST_FIELD:
        number, wire_type = data[position] >> 3, data[position] & 7
        if not last <= number <= 11 or wire_type not in (0, 2):
            return position
        size, position = _varint(data, position + 1)
        position += size if wire_type == 2 else 0
        last = number
    return position + len(_LAST_FIELD)


def _varint(data: bytes | mmap.mmap, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte, position = data[position], position + 1
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return value, position
