"""Runs talosctl, and turns its stderr into short messages without secrets."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import IO, Any

from talostack.clients import install
from talostack.clients.secret_files import rereadable
from talostack.errors import TalostackError
from talostack.machineconfig.redact import scrub
from talostack.plan.diagnosis import NO_ANSWER, Contact, classify
from talostack.spec import documents
from talostack.spec.problems import Invalid

_MAX_LENGTH = 1000
_UNKNOWN_KEYS = "unknown keys found during decoding:"
_NOISE = re.compile(
    r"generating PKI and tokens|\d+ errors? occurred:|\* |^WARNING: .*|^warning: .*"
    # It says "JSON" of every patch, and its line numbers count in a text that the user never saw.
    r"|error parsing config JSON patch:|error decoding document .*? \(line \d+\):|error decoding \S* to \S+"
    r"|yaml: unmarshal errors:|^ +line \d+:|failed to generate config bundle:|error patching [a-z ]+ configs?:",
    re.MULTILINE,
)


class TalosError(TalostackError):
    @property
    def contact(self) -> Contact:
        return Contact.ANSWERED if self.code not in (None, "Unavailable", "Unknown") else classify(str(self))

    @property
    def was_not_sent(self) -> bool:
        """Returns whether talosctl failed while it prepared the call, so that the node is sure not to have got it."""
        return bool(re.search("failed to open config file|error getting server version", str(self)))

    @property
    def code(self) -> str | None:
        """Returns the gRPC status in the message. The exit code is 1 for every failure."""
        match = re.search(r"code = (\w+)", str(self))
        return match[1] if match else None


@dataclass(frozen=True, repr=False)
class File:
    """An argument that is passed as a path, since its content is secret."""

    text: str
    prefix: str = ""


@dataclass(frozen=True)
class Talosctl:
    binary: str
    version: str
    proxy: str | None = None
    """A proxy that overrides the environment's."""

    @classmethod
    def suiting(cls, talos: str, *, at_least: bool = False) -> "Talosctl":
        return cls(*install.find_talosctl(talos, at_least=at_least))

    def run(
        self,
        arguments: Sequence[str | File],
        timeout: float,
        secrets: Iterable[str] = (),
        lend: IO[bytes] | None = None,
        output: IO[bytes] | None = None,
    ) -> str:
        """Runs talosctl, and returns its output. An error may quote its input, so `secrets` are removed from it.

        The process inherits the open file `lend`, and prints into the file `output`.
        """
        proxy = {"HTTPS_PROXY": self.proxy, "NO_PROXY": "", "no_proxy": ""} if self.proxy else {}
        with contextlib.ExitStack() as stack:
            argv, descriptors = [self.binary], [lend.fileno()] if lend else []
            for argument in arguments:
                if isinstance(argument, File):
                    # From 1.13 talosctl opens its talosconfig up to three times in one command.
                    path, inherited = stack.enter_context(rereadable(argument.text))
                    argument, descriptors = argument.prefix + path, descriptors + inherited
                argv.append(argument)
            try:
                done = subprocess.run(
                    argv,
                    pass_fds=descriptors,
                    stdin=subprocess.DEVNULL,
                    stdout=output or subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    timeout=timeout,
                    env=os.environ | proxy,
                )
            except subprocess.TimeoutExpired:
                raise TalosError(f"{NO_ANSWER} within {timeout:.0f} s") from None
            except OSError as error:
                raise TalostackError(f"{self.binary} cannot be run: {error.strerror}.") from None
        if done.returncode:
            message = failure_message(done.stderr.decode(errors="replace"), secrets)
            raise TalosError(message or f"talosctl exited with {done.returncode}")
        return (done.stdout or b"").decode(errors="replace")

    def gen_secrets(self, contract: str) -> str:
        return self.run(["gen", "secrets", "--talos-version", contract, "--output-file", "-"], 120)

    def patch(self, config: str, patches: Sequence[str], secrets: Iterable[str]) -> str:
        flags = [argument for patch in patches for argument in ("--patch", File(patch, "@"))]
        return self.run(["machineconfig", "patch", File(config), *flags], 120, secrets)

    def validate(self, config: str, secrets: Iterable[str], mode: str = "cloud") -> None:
        self.run(["validate", "--mode", mode, "--config", File(config)], 120, secrets)


def failure_message(stderr: str, secrets: Iterable[str]) -> str:
    if crash := re.search(r"^panic: (.*)", stderr, re.MULTILINE):
        stderr = f"talosctl crashed ({crash[1]})"
    # The help that follows some errors has words such as "timeout", which would pass for the cause.
    stderr = stderr.partition("\nUsage:")[0]
    # A refusal to apply a config goes on to print the diff, and unknown keys come with their values.
    message, found, listing = stderr.partition("\ndiff:")[0].partition(_UNKNOWN_KEYS)
    if found:
        message += f"unknown keys in {_key_paths(listing)}"
    return " ".join(_NOISE.sub("", scrub(message, secrets)).split())[:_MAX_LENGTH]


def _key_paths(listing: str) -> str:
    def paths(value: Any, path: str) -> list[str]:
        if isinstance(value, dict) and value:
            return [each for key, item in value.items() for each in paths(item, f"{path}.{key}")]
        if isinstance(value, list) and value:
            return [each for item in value for each in paths(item, path)]
        return [path.removeprefix(".")]

    try:
        return ", ".join(dict.fromkeys(paths(documents.load(listing), ""))) or "the config"
    except Invalid:
        return "the config"
