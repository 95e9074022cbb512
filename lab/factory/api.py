"""The factory's responses, independent of the HTTP server."""

import json
import lzma
import re
from dataclasses import dataclass, field
from http import HTTPStatus

from lab import images
from lab.factory import catalog, schematics
from lab.hardware import BootImage

TEXT = "text/plain; charset=utf-8"
IMAGE_TYPES = {
    "raw": "application/octet-stream",
    "raw.xz": "application/x-xz",
    "qcow2": "application/x-qemu-disk",
}
IMAGE_NAME = re.compile(r"openstack-(?P<architecture>[^.]+)\.(?P<format>.+)")
SEMANTIC_VERSION = re.compile(r"v\d+\.\d+\.\d+([-+].+)?")


@dataclass(frozen=True)
class Answer:
    status: HTTPStatus
    body: bytes
    content_type: str = TEXT
    headers: dict[str, str] = field(default_factory=dict)


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        self.answer = Answer(status, f"{message}\n".encode())


def answer(store: schematics.Store, method: str, path: str, body: bytes) -> Answer:
    try:
        match method, path.split("/")[1:]:
            case "POST", ["schematics"]:
                return _register(store, body)
            case "GET", ["schematics", schematic_id]:
                return _show(store, schematic_id)
            case "GET", ["versions"]:
                # The real factory does not label its lists as JSON either.
                return Answer(HTTPStatus.OK, _json(catalog.VERSIONS))
            case "GET", ["version", version, "extensions", "official"]:
                return Answer(HTTPStatus.OK, _json(catalog.official_extensions(_released(version))))
            case "GET" | "HEAD", ["image", schematic_id, version, name]:
                return _download(store, schematic_id, version, name)
        raise Refusal(HTTPStatus.NOT_FOUND, "404 page not found")
    except Refusal as refusal:
        return refusal.answer


def _json(value: object) -> bytes:
    return f"{json.dumps(value)}\n".encode()


def _register(store: schematics.Store, body: bytes) -> Answer:
    """Stores a schematic. Like the real factory, it accepts any extension: only an image request checks them."""
    try:
        schematic = schematics.parse(body)
    except schematics.InvalidSchematic as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, str(error)) from None
    store.put(schematic)
    return Answer(HTTPStatus.CREATED, _json({"id": schematic.id, "schematic": schematic.text}), "application/json")


def _show(store: schematics.Store, schematic_id: str) -> Answer:
    schematic = store.get(schematic_id)
    if schematic is None:
        raise Refusal(HTTPStatus.NOT_FOUND, "schematic not found")
    return Answer(HTTPStatus.OK, schematic.text.encode(), "application/yaml")


def _released(version: str) -> str:
    tag = f"v{version.removeprefix('v')}"
    if not SEMANTIC_VERSION.fullmatch(tag):
        raise Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "internal server error")
    if tag not in catalog.VERSIONS:
        raise Refusal(HTTPStatus.NOT_FOUND, f"version {tag[1:]} is not available")
    return tag


def _download(store: schematics.Store, schematic_id: str, version: str, name: str) -> Answer:
    schematic = store.get(schematic_id)
    if schematic is None:
        raise Refusal(HTTPStatus.NOT_FOUND, f'schematic ID "{schematic_id}" not found')
    tag = _released(version)
    architecture, image_format = _parse_image_name(name)
    for extension in schematic.extensions:
        if extension not in catalog.EXTENSIONS:
            problem = f'official extension "{extension}" is not available for Talos version {tag}'
            raise Refusal(HTTPStatus.BAD_REQUEST, f"error enhancing profile from schematic: {problem}")
    image = BootImage(tag, schematic.id, schematic.extensions, architecture, schematic.kernel_args)
    data = images.write_qcow2_image(image) if image_format == "qcow2" else images.write_image(image)
    if image_format == "raw.xz":
        data = lzma.compress(data, preset=0)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Answer(HTTPStatus.OK, data, IMAGE_TYPES[image_format], headers)


def _parse_image_name(name: str) -> tuple[str, str]:
    parts = IMAGE_NAME.fullmatch(name)
    if parts is None or parts["format"] not in IMAGE_TYPES:
        problem = f'invalid profile path: "{name}"'
    elif parts["architecture"] not in ("amd64", "arm64"):
        problem = f'invalid architecture: "{parts["architecture"]}"'
    else:
        return parts["architecture"], parts["format"]
    raise Refusal(HTTPStatus.BAD_REQUEST, f"error parsing profile from path: {problem}")
