"""The codec checks types, so it has to accept what each release really wrote."""

import base64
import hashlib
import json

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from releases import RELEASES
from unit.test_stored import RECORDS

LAB_PASSPHRASE = b"lab"


def stored_texts(fixture):
    """Yields the golden file's name and the text of each record in a recorded stack and on its Nodes."""
    deployment = fixture["state"]["deployment"]
    salt = base64.b64decode(deployment["secrets_providers"]["state"]["salt"].split(":")[1])
    cipher = AESGCM(hashlib.pbkdf2_hmac("sha256", LAB_PASSPHRASE, salt, 1_000_000))

    def plain(value):
        if not isinstance(value, dict):
            return value
        nonce, data = map(base64.b64decode, value["ciphertext"].split(":")[1:])
        return json.loads(cipher.decrypt(nonce, data, None))

    for outputs in (resource.get("outputs", {}) for resource in deployment["resources"]):
        for stream in ("stdin", "stdout"):
            if (name := f"{stream}-{outputs.get('create')}") in RECORDS and (text := plain(outputs.get(stream))):
                yield name, text
    for name, each in fixture["noted"].items():
        if name.startswith("Node/"):
            yield "node-record", each["metadata"]["annotations"]["talostack.io/record"]


@pytest.mark.parametrize("source", ["metal", "openstack"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_every_record_of_a_release_can_be_read(release, source):
    texts = list(stored_texts(json.loads((release / f"{source}.json").read_text())))
    assert {"stdin-converge", "stdout-secrets", "node-record"} <= dict(texts).keys()
    for name, text in texts:
        RECORDS[name](text)
