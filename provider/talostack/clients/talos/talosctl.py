"""Runs talosctl, and turns its stderr into short messages without secrets."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import IO, Any

from talostack.clients import install
from talostack.clients.secret_files import path_of, secret_descriptor
from talostack.errors import TalostackError
from talostack.machineconfig.redact import scrub
from talostack.plan.diagnosis import Contact, classify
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
    def code(self) -> str | None:
        """Returns the gRPC status in the message. The exit code is 1 for every failure."""
        match = re.search(r"code = (\w+)", str(self))
        return match[1] if match else None


@dataclass(frozen=True, repr=False)
class File:
    """An argument that is passed as a path, since its content is secret."""

    text: str
    prefix: str = ""


@dataclass(frozen=True, repr=False)
class Result:
    stdout: str
    error: TalosError | None
    warnings: tuple[str, ...] = ()

    def checked(self) -> str:
        if self.error:
            raise self.error
        return self.stdout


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
    ) -> Result:
        """Runs talosctl. Its messages may quote its input, so `secrets` are removed from them.

        The process inherits the open file `lend`, and prints into the file `output`.
        """
        with contextlib.ExitStack() as stack:
            argv, descriptors = [self.binary], [lend.fileno()] if lend else []
            for argument in arguments:
                if isinstance(argument, File):
                    descriptors.append(stack.enter_context(secret_descriptor(argument.text)))
                    argument = argument.prefix + path_of(descriptors[-1])
                argv.append(argument)
            try:
                done = subprocess.run(
                    argv,
                    pass_fds=descriptors,
                    stdin=subprocess.DEVNULL,
                    stdout=output or subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    timeout=timeout,
                    env={**os.environ, "HTTPS_PROXY": self.proxy, "NO_PROXY": "", "no_proxy": ""}
                    if self.proxy
                    else None,
                )
            except subprocess.TimeoutExpired:
                return Result("", TalosError(f"no answer within {timeout:.0f} s"))
            except OSError as error:
                raise TalostackError(f"{self.binary} cannot be run: {error.strerror}.") from None
        stdout, stderr = (stream.decode(errors="replace") for stream in (done.stdout or b"", done.stderr))
        secrets = list(secrets)
        warnings = tuple(_warnings(stderr, secrets))
        if not done.returncode:
            return Result(stdout, None, warnings)
        message = failure_message(stderr, secrets) or f"talosctl exited with {done.returncode}"
        return Result(stdout, TalosError(message), warnings)

    def gen_secrets(self, contract: str) -> str:
        return self.run(["gen", "secrets", "--talos-version", contract, "--output-file", "-"], 120).checked()

    def gen_config(
        self, *, cluster: str, endpoint: str, role: str, contract: str, kubernetes: str, installer: str,
        bundle: str, patches: Sequence[str], secrets: Iterable[str],
    ) -> str:  # fmt: skip
        arguments: list[str | File] = ["gen", "config", cluster, endpoint, "--output-types", role, "--output", "-"]
        arguments += ["--talos-version", contract, "--kubernetes-version", kubernetes]
        arguments += ["--install-image", installer, "--install-disk", "/dev/vda"]
        arguments += ["--with-docs=false", "--with-examples=false", "--with-secrets", File(bundle)]
        # The plain --config-patch would also be tried on the other role, whose keys differ.
        flag = "--config-patch-control-plane" if role == "controlplane" else "--config-patch-worker"
        for patch in patches:
            arguments += [flag, File(patch, "@")]
        return self.run(arguments, 120, secrets).checked()

    def patch(self, config: str, patches: Sequence[str], secrets: Iterable[str]) -> str:
        flags = [argument for patch in patches for argument in ("--patch", File(patch, "@"))]
        return self.run(["machineconfig", "patch", File(config), *flags], 120, secrets).checked()

    def validate(self, config: str, secrets: Iterable[str], mode: str = "cloud") -> None:
        self.run(["validate", "--mode", mode, "--config", File(config)], 120, secrets).checked()


def _warnings(stderr: str, secrets: Sequence[str]) -> list[str]:
    return [scrub(line, secrets) for line in re.findall(r"^WARNING: (.*)", stderr, re.MULTILINE)]


def failure_message(stderr: str, secrets: Sequence[str]) -> str:
    if crash := re.search(r"^panic: (.*)", stderr, re.MULTILINE):
        stderr = f"talosctl crashed ({crash[1]})"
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
