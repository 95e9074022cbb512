"""Encrypts and decrypts streams with age."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyrage

from talostack.backup.client import age_passphrase
from talostack.errors import TalostackError
from talostack.spec import backup_places

PASSPHRASE = "TALOSTACK_BACKUP_PASSPHRASE"
_MAGIC = b"age-encryption.org/v1\n"
_DAMAGED = "it is cut short or altered"


class Unreadable(TalostackError):
    """A file cannot be decrypted or parsed. The message is a cause, meant to follow the file's name."""


@dataclass(frozen=True, repr=False)
class Keys:
    """The passphrases and private keys to try on a file."""

    passphrase: str | None = None
    identities: Sequence[Any] = ()
    other_passphrase: str | None = None

    @classmethod
    def of(cls, environment: Mapping[str, str], identities: Sequence[Any] = ()) -> "Keys":
        """Reads the passphrases from the environment. The backups' own is preferred to the state's."""
        own, states = environment.get(PASSPHRASE), _state_passphrase(environment)
        return cls(own or states, identities, states if own and own != states else None)


def _state_passphrase(environment: Mapping[str, str]) -> str | None:
    """Returns the state's passphrase as Pulumi finds it. An empty one, which Pulumi accepts, counts as none."""
    if (given := environment.get("PULUMI_CONFIG_PASSPHRASE")) is not None:
        return given or None
    if file := environment.get("PULUMI_CONFIG_PASSPHRASE_FILE"):
        with contextlib.suppress(OSError):
            return os.fsdecode(Path(file).read_bytes()).strip() or None
    return None


@dataclass(frozen=True, repr=False)
class Encryption:
    """What a file is encrypted with, and the keys with which its writer can read it back."""

    recipients: Sequence[Any]
    keys: Keys

    @classmethod
    def of(cls, recipients: Sequence[str], environment: Mapping[str, str] = os.environ) -> "Encryption":
        """Encrypts to the recipients, or without any with the passphrase in the environment."""
        if recipients:
            # The recipients' private keys are elsewhere, so the writer checks the file with one more, kept only in
            # memory.
            own = pyrage.x25519.Identity.generate()
            return cls([*map(backup_places.recipient, recipients), own.to_public()], Keys(identities=[own]))
        if not (passphrase := Keys.of(environment).passphrase):
            raise TalostackError(
                "A backup is always encrypted, and this run has no passphrase of the state. "
                f"Set backup.recipients, or {PASSPHRASE}."
            )
        return cls((), Keys(passphrase))


def identities(text: str) -> list[Any]:
    """Parses the private keys in a file that age-keygen or ssh-keygen wrote."""
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    with contextlib.suppress(pyrage.IdentityError):
        if lines and lines[0].startswith("-----BEGIN"):
            return [pyrage.ssh.Identity.from_buffer("\n".join([*lines, ""]).encode())]
        if lines:
            return [pyrage.x25519.Identity.from_str(line) for line in lines]
    raise Unreadable("it holds no age or SSH private key, or one that is itself under a passphrase")


def encrypt(write: Callable[[IO[bytes]], None], encrypted: IO[bytes], encryption: Encryption) -> None:
    """Encrypts what `write` writes."""
    with _output_of(write) as plain:
        if encryption.keys.passphrase:
            age_passphrase.encrypt(plain, encrypted, encryption.keys.passphrase)
        else:
            pyrage.encrypt_io(plain, encrypted, list(encryption.recipients))


def decrypted(encrypted: IO[bytes], keys: Keys) -> contextlib.AbstractContextManager[IO[bytes]]:
    """Returns the plain stream. Its content is authenticated only once the block has ended without an error."""
    start = encrypted.read(len(age_passphrase.HEADER_START))
    encrypted.seek(0)
    if not start.startswith(_MAGIC):
        raise Unreadable(_DAMAGED if _MAGIC.startswith(start) else "it is not an age file")
    if start != age_passphrase.HEADER_START:
        return _output_of(lambda plain: _with_identities(encrypted, plain, keys.identities))
    if not (passphrases := list(filter(None, (keys.passphrase, keys.other_passphrase)))):
        raise Unreadable(f"it is under a passphrase, and {PASSPHRASE} is not set")
    return _output_of(lambda plain: _with_passphrases(encrypted, plain, passphrases))


def _with_passphrases(encrypted: IO[bytes], plain: IO[bytes], passphrases: Sequence[str]) -> None:
    for passphrase in passphrases:
        encrypted.seek(0)
        try:
            return age_passphrase.decrypt(encrypted, plain, passphrase)
        except age_passphrase.WrongPassphrase:
            continue
        except age_passphrase.Damaged:
            raise Unreadable(_DAMAGED) from None
    raise Unreadable(f"what {PASSPHRASE} or the state has is not its passphrase, or {_DAMAGED}")


def _with_identities(encrypted: IO[bytes], plain: IO[bytes], known: Sequence[Any]) -> None:
    if not known:
        raise Unreadable("it is encrypted to recipients, and no --identity names the private key of one")
    try:
        pyrage.decrypt_io(encrypted, plain, list(known))
    except (pyrage.DecryptError, OSError) as error:
        foreign = "no matching keys" in str(error).lower()
        raise Unreadable("--identity is the key of none of its recipients" if foreign else _DAMAGED) from None


@contextlib.contextmanager
def _output_of(write: Callable[[IO[bytes]], None]) -> Iterator[IO[bytes]]:
    """Yields what `write` writes, through a pipe. The writer's error wins, because it causes the reader's."""
    reading, writing = os.pipe()

    def feed() -> None:
        with os.fdopen(writing, "wb") as pipe:
            write(pipe)

    with ThreadPoolExecutor(1) as pool, os.fdopen(reading, "rb") as output:
        feeding = pool.submit(feed)
        try:
            yield output
        except Exception:
            _finish(output, feeding.result)
            raise
        _finish(output, feeding.result)


def _finish(output: IO[bytes], result: Callable[[], None]) -> None:
    while output.read(1 << 20):
        pass
    result()
