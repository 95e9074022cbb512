"""What talosctl writes on stderr, made short and free of secrets."""

import re
from collections.abc import Sequence
from typing import Any

from talostack.machineconfig.redact import scrub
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


def warnings(stderr: str, secrets: Sequence[str]) -> list[str]:
    return [scrub(line, secrets) for line in re.findall(r"^WARNING: (.*)", stderr, re.MULTILINE)]


def failure(stderr: str, secrets: Sequence[str]) -> str:
    if crash := re.search(r"^panic: (.*)", stderr, re.MULTILINE):
        stderr = f"talosctl crashed ({crash[1]})"
    # A refusal to apply a config goes on to print the diff, and unknown keys come with their values.
    said, found, listing = stderr.partition("\ndiff:")[0].partition(_UNKNOWN_KEYS)
    if found:
        said += f"unknown keys in {_key_paths(listing)}"
    return " ".join(_NOISE.sub("", scrub(said, secrets)).split())[:_MAX_LENGTH]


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
