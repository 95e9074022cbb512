"""Finds out, without an API server, which key a Secret in an etcd snapshot is under."""

import base64
import re
import struct

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.poly1305 import Poly1305

_NUMBER = rb"([\x80-\xff]*[\x00-\x7f])"
# etcd's KeyValue: the key, the revisions of its creation and its last change, its version, and the value's length.
_ENTRY = re.compile(rb"/registry/secrets/([\w./-]+)\x10%s\x18%s\x20%s\x2a%s" % ((_NUMBER,) * 4))
_SECRETBOX = b"k8s:enc:secretbox:v1:key2:"
_QUARTERS = [(0, 4, 8, 12), (5, 9, 13, 1), (10, 14, 2, 6), (15, 3, 7, 11)]
_QUARTERS += [(0, 1, 2, 3), (5, 6, 7, 4), (10, 11, 8, 9), (15, 12, 13, 14)]
_WORD = 0xFFFFFFFF


def in_snapshot(snapshot):
    """Returns the newest stored bytes of each Secret, by NAMESPACE/NAME."""
    entries = sorted(_ENTRY.finditer(snapshot), key=lambda each: _number(each[3]))
    return {each[1].decode(): snapshot[each.end() : each.end() + _number(each[5])] for each in entries}


def is_under(stored, key):
    """Checks secretbox's authenticator with a key from a secrets bundle."""
    box = stored.removeprefix(_SECRETBOX)
    nonce, tag, text = box[:24], box[24:40], box[40:]
    _, mixed = _salsa(base64.b64decode(key), nonce[:16])
    subkey = struct.pack("<8I", *(mixed[index] for index in (0, 5, 10, 15, 6, 7, 8, 9)))
    block = [(first + last) & _WORD for first, last in zip(*_salsa(subkey, nonce[16:] + bytes(8)), strict=True)]
    try:
        Poly1305.verify_tag(struct.pack("<8I", *block[:8]), text, tag)
    except InvalidSignature:
        return False
    return stored.startswith(_SECRETBOX)


def _salsa(key, nonce):
    """Returns Salsa20's state before and after its rounds."""
    first = struct.unpack("<16I", b"expa" + key[:16] + b"nd 3" + nonce + b"2-by" + key[16:] + b"te k")
    state = list(first)
    for a, b, c, d in _QUARTERS * 10:
        for target, left, right, bits in ((b, a, d, 7), (c, b, a, 9), (d, c, b, 13), (a, d, c, 18)):
            total = (state[left] + state[right]) & _WORD
            state[target] ^= (total << bits | total >> (32 - bits)) & _WORD
    return first, state


def _number(varint):
    return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(varint))
