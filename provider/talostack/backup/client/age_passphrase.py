"""Streams age files that are encrypted with a passphrase (https://age-encryption.org/v1).

pyrage supports a passphrase only with the whole text in memory, and a snapshot may be gigabytes.
"""

import base64
import hmac
import itertools
import os
import re
from collections.abc import Iterator
from typing import IO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

HEADER_START = b"age-encryption.org/v1\n-> scrypt "
# age's own default, and its own limit. Each step doubles the memory, which is 256 MiB at 18.
_WORK, _MOST_WORK = 18, 22
_HEADER = re.compile(re.escape(HEADER_START) + rb"([\w+/]{22}) ([1-9]\d?)\n([\w+/]{43})\n--- ([\w+/]{43})\n")
_CHUNK, _TAG = 64 * 1024, 16


class WrongPassphrase(Exception):
    pass


class Damaged(Exception):
    pass


def encrypt(plain: IO[bytes], encrypted: IO[bytes], passphrase: str) -> None:
    file_key, salt, nonce = (os.urandom(16) for _ in range(3))
    wrapped = _wrapper(passphrase, salt, _WORK).encrypt(bytes(12), file_key, None)
    encrypted.write(_header(file_key, salt, _WORK, wrapped) + nonce)
    cipher = ChaCha20Poly1305(_derive(file_key, nonce, b"payload"))
    for counter, chunk in _chunks(plain, _CHUNK):
        encrypted.write(cipher.encrypt(counter, chunk, None))


def decrypt(encrypted: IO[bytes], plain: IO[bytes], passphrase: str) -> None:
    header = b"".join(encrypted.readline(100) for _ in range(4))
    if not (match := _HEADER.fullmatch(header)) or b"_" in header or (work := int(match[2])) > _MOST_WORK:
        raise Damaged
    salt, wrapped = (base64.b64decode(match[group] + b"==") for group in (1, 3))
    try:
        file_key = _wrapper(passphrase, salt, work).decrypt(bytes(12), wrapped, None)
    except InvalidTag:
        raise WrongPassphrase from None
    if not hmac.compare_digest(header, _header(file_key, salt, work, wrapped)):
        raise Damaged
    cipher = ChaCha20Poly1305(_derive(file_key, encrypted.read(16), b"payload"))
    for counter, chunk in _chunks(encrypted, _CHUNK + _TAG):
        try:
            plain.write(cipher.decrypt(counter, chunk, None))
        except InvalidTag:
            raise Damaged from None


def _wrapper(passphrase: str, salt: bytes, work: int) -> ChaCha20Poly1305:
    scrypt = Scrypt(b"age-encryption.org/v1/scrypt" + salt, length=32, n=1 << work, r=8, p=1)
    return ChaCha20Poly1305(scrypt.derive(os.fsencode(passphrase)))


def _header(file_key: bytes, salt: bytes, work: int, wrapped: bytes) -> bytes:
    signed = b"%b%b %d\n%b\n---" % (HEADER_START, _base64(salt), work, _base64(wrapped))
    return b"%b %b\n" % (signed, _base64(hmac.digest(_derive(file_key, b"", b"header"), signed, "sha256")))


def _derive(file_key: bytes, salt: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt, purpose).derive(file_key)


def _base64(data: bytes) -> bytes:
    return base64.b64encode(data).rstrip(b"=")


def _chunks(stream: IO[bytes], size: int) -> Iterator[tuple[bytes, bytes]]:
    """Yields each chunk with its nonce. The nonce marks the last chunk, so a file cut between two chunks fails too."""
    chunk = stream.read(size)
    for number in itertools.count():
        following = stream.read(size)
        yield number.to_bytes(11) + bytes([not following]), chunk
        if not (chunk := following):
            return
