import json
import lzma

import pytest

from talostack.clients.factory import Factory
from talostack.clients.http import HttpError
from talostack.machineconfig.boot import Boot, Schematic

SCHEMATIC = Schematic(("siderolabs/zfs",))
BOOT = Boot("v1.12.6", SCHEMATIC.id, SCHEMATIC, "", None)
IMAGE_PATH = f"/image/{SCHEMATIC.id}/v1.12.6/openstack-amd64.raw.xz"
IMAGE = b"boot" + bytes(6 * 2**20) + b"data" + bytes(3 * 2**20)
PACKED = lzma.compress(IMAGE, preset=0)

WHOLE = {
    "as it is": {IMAGE_PATH: PACKED},
    "behind a redirect": {IMAGE_PATH: (307, {"Location": "/cdn"}, b""), "/cdn": PACKED},
    "in two streams": {IMAGE_PATH: lzma.compress(IMAGE[:9], preset=0) + lzma.compress(IMAGE[9:], preset=0)},
}
BROKEN = {
    "cut short by the factory": (PACKED[:-40], "cut short"),
    "cut short on the way": ((200, {"Content-Length": len(PACKED)}, PACKED[:-40]), "IncompleteRead"),
    "damaged": (PACKED[:200] + b"oops" + PACKED[204:], "damaged"),
    "a sign-in page": (b"<html>Please sign in</html>", "damaged"),
    "refused": ((400, {}, b"no such extension"), "400 no such extension"),
}


@pytest.mark.parametrize("pages", WHOLE.values(), ids=WHOLE)
def test_an_image_arrives_whole_with_holes_for_its_zeros(web, tmp_path, pages):
    web.pages, target = pages, tmp_path / "image"
    Factory(web.url).download(BOOT, target)
    assert target.read_bytes() == IMAGE
    assert target.stat().st_blocks * 512 < len(IMAGE) / 2


@pytest.mark.parametrize(("page", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_broken_image_is_an_error_and_leaves_no_file(web, tmp_path, page, cause):
    web.pages[IMAGE_PATH] = page
    with pytest.raises(HttpError, match=cause):
        Factory(web.url).download(BOOT, tmp_path / "image")
    assert list(tmp_path.iterdir()) == []


def test_a_schematic_is_registered_under_the_id_that_we_computed(web):
    web.pages["/schematics"] = json.dumps({"id": SCHEMATIC.id}).encode()
    Factory(web.url).register(SCHEMATIC)
    assert web.requests[0][2] == SCHEMATIC.document.encode()
    with pytest.raises(HttpError, match="names this schematic"):
        Factory(web.url).register(Schematic())


def test_a_busy_factory_is_asked_again_to_register(web, monkeypatch):
    web.pages["/schematics"] = (503, {"Retry-After": 1}, b"busy")
    answer = json.dumps({"id": SCHEMATIC.id}).encode()
    monkeypatch.setattr("time.sleep", lambda _: web.pages.update({"/schematics": answer}))
    Factory(web.url).register(SCHEMATIC)
    assert [sent for _, _, sent in web.requests] == [SCHEMATIC.document.encode()] * 2


def test_a_factory_that_shows_no_schematics_is_not_taken_to_lack_one(web):
    web.pages["/schematics/a"] = (404, {}, b"404 page not found\n")
    assert Factory(web.url).extensions_in("a") == ()


def test_the_catalogue_is_read(web):
    web.pages = {
        "/versions": b'["v1.12.6"]',
        "/version/v1.12.6/extensions/official": b'[{"name": "siderolabs/zfs"}]',
        "/schematics/known": SCHEMATIC.document.encode(),
        "/schematics/plain": Schematic().document.encode(),
    }
    factory = Factory(web.url)
    assert (factory.versions(), factory.extensions("v1.12.6")) == (["v1.12.6"], ["siderolabs/zfs"])
    assert [factory.extensions_in(name) for name in ("known", "plain", "other")] == [("siderolabs/zfs",), (), None]


@pytest.mark.parametrize("body", [b"", b"<html>", b'{"error": 1}', b"[1]"])
def test_a_server_that_is_no_factory_is_called_so(web, body):
    web.pages = dict.fromkeys(["/versions", "/version/v/extensions/official", "/schematics/a", "/schematics"], body)
    factory = Factory(web.url)
    questions = [factory.versions, lambda: factory.extensions("v"), lambda: factory.extensions_in("a")]
    for ask in [*questions, lambda: factory.register(SCHEMATIC)]:
        with pytest.raises(HttpError, match="not an Image Factory's"):
            ask()
