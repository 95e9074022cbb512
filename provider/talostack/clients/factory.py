"""A client for the Image Factory."""

import contextlib
import json
import lzma
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from talostack.clients import http
from talostack.machineconfig.boot import Boot, Schematic
from talostack.spec import documents
from talostack.spec.documents import dig

# The factory builds an image when it is first requested.
_BUILD_TIMEOUT = 1200
# Before 0.9 a factory shows no schematic, although it builds them.
_NO_SUCH_ROUTE = "404 page not found"
_BLOCK = 2**20


@dataclass(frozen=True)
class Factory:
    url: str

    def _request(self, method: str, path: str, body: bytes | None = None) -> tuple[bool, str]:
        """Returns whether the path exists, and the response's text."""
        response = http.request(method, self.url + path, body)
        with http.failing_as(f"{method} {self.url}{path}"):
            text = response.read().decode(errors="replace")
        if response.status >= 300 and response.status != 404:
            raise http.HttpError(f"{method} {self.url}{path}: {response.status} {text[:300].strip()}")
        return response.status != 404, text

    def _text(self, method: str, path: str, body: bytes | None = None) -> str:
        found, text = self._request(method, path, body)
        return text if found else ""

    @contextlib.contextmanager
    def _parsing(self, path: str) -> Iterator[None]:
        """Turns a parse error into an HttpError, because a wrong URL or a proxy's sign-in page can return anything."""
        try:
            yield
        except (ValueError, TypeError, LookupError):
            raise http.HttpError(f"{self.url}{path}: the answer is not an Image Factory's") from None

    def versions(self) -> list[str]:
        with self._parsing(path := "/versions"):
            return _texts(json.loads(self._text("GET", path)))

    def extensions(self, version: str) -> list[str]:
        with self._parsing(path := f"/version/{version}/extensions/official"):
            return _texts([item["name"] for item in json.loads(self._text("GET", path))])

    def extensions_in(self, schematic_id: str) -> tuple[str, ...] | None:
        """Returns the schematic's extensions, or None if the factory does not know the id."""
        return self._listed_in(schematic_id, "systemExtensions", "officialExtensions")

    def kernel_args_in(self, schematic_id: str) -> list[str]:
        return list(self._listed_in(schematic_id, "extraKernelArgs") or ())

    def _listed_in(self, schematic_id: str, *keys: str) -> tuple[str, ...] | None:
        with self._parsing(path := f"/schematics/{schematic_id}"):
            found, text = self._request("GET", path)
            if not found:
                return () if text.strip() == _NO_SUCH_ROUTE else None
            customization = documents.load(text)[0]["customization"]
            return tuple(_texts(dig(customization, *keys) or []))

    def register(self, schematic: Schematic) -> None:
        with self._parsing(path := "/schematics"):
            given = json.loads(self._text("POST", path, schematic.document.encode()))["id"]
        if given != schematic.id:
            raise http.HttpError(
                f"{self.url} names this schematic {given}, not {schematic.id}. "
                "Give its id as talos.schematic, in place of the extensions and kernel arguments."
            )

    def download(self, boot: Boot, target: Path) -> None:
        """Writes the raw disk image. It is mostly zeros, which become holes in the file."""
        url = f"{self.url}/image/{boot.schematic_id}/{boot.version}/openstack-{boot.architecture}.raw.xz"
        try:
            with http.opened(url, _BUILD_TIMEOUT) as response, http.failing_as(f"saving {url}"):
                _unpack(cast(IO[bytes], response), target)
        except EOFError:
            raise http.HttpError(f"GET {url}: the image is cut short") from None
        except lzma.LZMAError as error:
            raise http.HttpError(f"GET {url}: the image is damaged ({error})") from None


def _texts(value: object) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise TypeError("it is not a list of strings")
    return value


def _unpack(packed: IO[bytes], target: Path) -> None:
    try:
        with lzma.open(packed) as image, target.open("wb") as file:
            while block := image.read(_BLOCK):
                if block.count(0) == len(block):
                    file.seek(len(block), os.SEEK_CUR)
                else:
                    file.write(block)
            file.truncate()
    except BaseException:
        target.unlink(missing_ok=True)
        raise
