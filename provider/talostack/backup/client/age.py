"""Encrypting and decrypting streams with age."""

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
_OPENING = b"age-encryption.org/v1\n"
_DAMAGED = "it is cut short or altered"


class Unreadable(TalostackError):
    """Its message is a cause, to follow the file's name."""


@dataclass(frozen=True, repr=False)
class Keys:
    """What may open a file."""

    passphrase: str | None = None
    identities: Sequence[Any] = ()
    other_passphrase: str | None = None

    @classmethod
    def of(cls, environment: Mapping[str, str], identities: Sequence[Any] = ()) -> "Keys":
        """The backups' own passphrase comes before the state's."""
        own, states = environment.get(PASSPHRASE), _state_passphrase(environment)
        return cls(own or states, identities, states if own and own != states else None)


def _state_passphrase(environment: Mapping[str, str]) -> str | None:
    """Found as Pulumi finds it. An empty one, which Pulumi accepts, locks nothing."""
    if (given := environment.get("PULUMI_CONFIG_PASSPHRASE")) is not None:
        return given or None
    if file := environment.get("PULUMI_CONFIG_PASSPHRASE_FILE"):
        with contextlib.suppress(OSError):
            return os.fsdecode(Path(file).read_bytes()).strip() or None
    return None


@dataclass(frozen=True, repr=False)
class Lock:
    """What a file is encrypted with, and the keys with which its writer can read it back."""

    recipients: Sequence[Any]
    keys: Keys

    @classmethod
    def of(cls, recipients: Sequence[str], environment: Mapping[str, str] = os.environ) -> "Lock":
        """Without recipients, it is a passphrase in the environment."""
        if recipients:
            # The recipients' private keys are elsewhere, so one more is made, which never leaves memory.
            own = pyrage.x25519.Identity.generate()
            return cls([*map(backup_places.recipient, recipients), own.to_public()], Keys(identities=[own]))
        if not (passphrase := Keys.of(environment).passphrase):
            raise TalostackError(
                "A backup is always encrypted, and this run has no passphrase of the state. "
                f"Set backup.recipients, or {PASSPHRASE}."
            )
        return cls((), Keys(passphrase))


def identities(text: str) -> list[Any]:
    """Those in a file that age-keygen or ssh-keygen wrote."""
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    with contextlib.suppress(pyrage.IdentityError):
        if lines and lines[0].startswith("-----BEGIN"):
            return [pyrage.ssh.Identity.from_buffer("\n".join([*lines, ""]).encode())]
        if lines:
            return [pyrage.x25519.Identity.from_str(line) for line in lines]
    raise Unreadable("it holds no age or SSH private key, or one that is itself under a passphrase")


def encrypt(write: Callable[[IO[bytes]], None], sealed: IO[bytes], lock: Lock) -> None:
    """Encrypts what `write` writes."""
    with _output_of(write) as plain:
        if lock.keys.passphrase:
            age_passphrase.encrypt(plain, sealed, lock.keys.passphrase)
        else:
            pyrage.encrypt_io(plain, sealed, list(lock.recipients))


def decrypted(sealed: IO[bytes], keys: Keys) -> contextlib.AbstractContextManager[IO[bytes]]:
    """What is read from it counts only once the block has ended without an error."""
    opening = sealed.read(len(age_passphrase.OPENING))
    sealed.seek(0)
    if not opening.startswith(_OPENING):
        raise Unreadable(_DAMAGED if _OPENING.startswith(opening) else "it is not an age file")
    if opening != age_passphrase.OPENING:
        return _output_of(lambda plain: _with_identities(sealed, plain, keys.identities))
    if not (passphrases := list(filter(None, (keys.passphrase, keys.other_passphrase)))):
        raise Unreadable(f"it is under a passphrase, and {PASSPHRASE} is not set")
    return _output_of(lambda plain: _with_passphrases(sealed, plain, passphrases))


def _with_passphrases(sealed: IO[bytes], plain: IO[bytes], passphrases: Sequence[str]) -> None:
    for passphrase in passphrases:
        sealed.seek(0)
        try:
            return age_passphrase.decrypt(sealed, plain, passphrase)
        except age_passphrase.WrongPassphrase:
            continue
        except age_passphrase.Damaged:
            raise Unreadable(_DAMAGED) from None
    raise Unreadable(f"what {PASSPHRASE} or the state has is not its passphrase, or {_DAMAGED}")


def _with_identities(sealed: IO[bytes], plain: IO[bytes], known: Sequence[Any]) -> None:
    if not known:
        raise Unreadable("it is encrypted to recipients, and no --identity names the private key of one")
    try:
        pyrage.decrypt_io(sealed, plain, list(known))
    except (pyrage.DecryptError, OSError) as error:
        foreign = "no matching keys" in str(error).lower()
        raise Unreadable("--identity is the key of none of its recipients" if foreign else _DAMAGED) from None


@contextlib.contextmanager
def _output_of(write: Callable[[IO[bytes]], None]) -> Iterator[IO[bytes]]:
    """Through a pipe. The writer's failure comes first, as it is the cause of the reader's."""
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
