"""The commands that make, patch and check configs, and need no node."""

import base64
import os
import re
import sys
from pathlib import Path

from lab.talos.v1alpha1 import dig, to_v1alpha1
from lab.talosctl import real
from lab.talosctl.config import documents, generation, parts, patching, validation
from lab.talosctl.errors import Failure, NotSimulated, listed
from lab.talosctl.flags import Line

DEFAULT_KUBERNETES = {13: "1.36.3", 14: "1.37.0"}
# From 1.14 only the Image Factory publishes installers. This is its schematic without extensions.
_DEFAULT_INSTALLER = {
    13: "ghcr.io/siderolabs/installer",
    14: "factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba",
}
_PATCH_FLAGS = {"controlplane": "config-patch-control-plane", "worker": "config-patch-worker"}
_OWN_FLAGS = (
    *("config-patch", *_PATCH_FLAGS.values(), "output", "output-dir", "output-types"),
    *("with-docs", "with-examples", "with-secrets", "talos-version"),
)


def validate(line: Line) -> None:
    path, mode = line.text("config"), line.text("mode")
    if not mode:
        raise Failure('required flag(s) "mode" not set')
    warnings = validation.validate(real.read(path), line.minor, mode)
    if warnings and line.is_on("strict"):
        raise Failure(listed([f"warning: {warning}" for warning in warnings]))
    for warning in warnings:
        print(f"WARNING: {warning}", file=sys.stderr)
    print(f"{path} is valid for {mode} mode")


def patch(line: Line) -> None:
    if len(line.operands) != 1:
        raise Failure(f"accepts 1 arg(s), received {len(line.operands)}")
    text = real.read(line.operands[0])
    if patches := _patches(line, "patch"):
        text = documents.dump(patching.patch(text, patches, line.minor))
    if output := line.text("output"):
        _write(text, output, force=True)
    else:
        sys.stdout.buffer.write(text + b"\n")


def gen_secrets(line: Line) -> None:
    _write(_new_secrets(line), line.text("output-file", "secrets.yaml"), line.is_on("force"))


def _new_secrets(line: Line) -> bytes:
    flags: list[str | bytes] = [
        f"--{name}={value}" for name, value in line.flags if name.startswith(("talos-", "from-kub", "kubernetes-boot"))
    ]
    if path := line.text("from-controlplane-config"):
        config = [parts.join(each, line.minor) for each in parts.load(real.read(path), line.minor)]
        return real.run("gen", "secrets", "-o", "-", "--from-controlplane-config", _as_v1alpha1(config)).encode()
    [bundle] = documents.load(real.run("gen", "secrets", "-o", "-", *flags))
    if line.minor >= 14:
        bundle["cluster"]["id"] = base64.b64encode(base64.urlsafe_b64decode(bundle["cluster"]["id"])).decode()
    return documents.dump([bundle])


def _as_v1alpha1(config: list[documents.Json]) -> bytes:
    """The config's secrets in the main document. Of the keys for Secrets, Talos takes a leading secretbox's."""
    holds_secrets = re.compile("|DiscoveryIdentityConfig|Kube(APIServerCA|AggregatorCA|ServiceAccount)Config")
    main = to_v1alpha1(each for each in config if holds_secrets.fullmatch(each.get("kind", "")))
    rules = [rule for document in config for rule in dig(document, "config.resources", [])]
    for rule in reversed([rule for rule in rules if "secrets" in rule["resources"]]):
        if keys := dig(rule["providers"][0], "secretbox.keys"):
            main["cluster"]["secretboxEncryptionSecret"] = keys[0]["secret"]
    return documents.dump([main])


def gen_config(line: Line) -> None:
    if line.is_on("skip-k8s-etcd"):
        raise NotSimulated("--skip-k8s-etcd")
    types = ",".join(line.every("output-types") or ["controlplane,worker,talosconfig"]).split(",")
    output = line.text("output") or line.text("output-dir")
    if len(types) > 1 and output == "-":
        raise Failure("can't use multiple output types with stdout")
    contract = _contract(line)
    bundle = real.read(path) if (path := line.text("with-secrets")) else _new_secrets(line)
    common = _patches(line, "config-patch")
    print("generating PKI and tokens", file=sys.stderr)
    texts = {}
    for kind in types:
        texts[kind] = _generate(line, kind, contract, bundle)
        if kind in _PATCH_FLAGS:
            generated: list[documents.Json] = [*documents.load(texts[kind])]
            aescbc_key = dig(documents.load(bundle)[0], "secrets.aescbcencryptionsecret", "")
            base = documents.dump(generation.under_contract(contract, generated, aescbc_key))
            texts[kind] = _patched(base, [*common, *_patches(line, _PATCH_FLAGS[kind])], line.minor)
    for kind, text in texts.items():
        name = kind if kind == "talosconfig" else f"{kind}.yaml"
        is_file = len(types) == 1 and line.text("output")
        _write(text, output if is_file else str(Path(output, name)), line.is_on("force"))


def _contract(line: Line) -> int:
    """A contract that is newer than the client generates what the client's own does."""
    text = "v" + line.text("talos-version", line.version).removeprefix("v")
    if not (match := re.match(r"v1\.(\d+)($|\.)", text)):
        raise Failure(f'invalid talos-version: error parsing version "{text}"')
    return min(int(match[1]), line.minor)


def _generate(line: Line, kind: str, contract: int, bundle: bytes) -> bytes:
    gen, config, *given = line.written(_OWN_FLAGS)
    defaults = [f"--kubernetes-version={DEFAULT_KUBERNETES[line.minor]}"]
    defaults.append(f"--install-image={_DEFAULT_INSTALLER[line.minor]}:{line.version}")
    own = [f"--talos-version=v1.{min(contract, 12)}", "--with-docs=false", "--with-examples=false", "-t", kind]
    return real.run(gen, config, *defaults, *given, *own, "-o", "-", "--with-secrets", bundle).encode()


def _patched(base: bytes, patches: list[bytes], minor: int) -> bytes:
    try:
        return documents.dump(patching.patch(base, patches, minor))
    except Failure as error:
        if str(error).startswith("panic:"):
            raise
        is_unread = str(error).startswith(("decode error", "error decoding", "duplicate", "config not found"))
        stage = (
            "error parsing config JSON patch"
            if is_unread
            else "failed to generate config bundle: error patching configs"
        )
        raise Failure(f"{stage}: {error}") from None


def _patches(line: Line, flag: str) -> list[bytes]:
    def is_path(text: str) -> bool:
        return text.startswith("@") or not (re.search(r"[\n ]", text) or text.startswith(("[", "{")))

    return [real.read(each.removeprefix("@")) if is_path(each) else each.encode() for each in line.every(flag)]


def _write(text: bytes, path: str, force: bool) -> None:
    if path == "-":
        sys.stdout.buffer.write(text)
        return
    if Path(path).exists() and not force:
        raise Failure(f'file "{path}" already exists, use --force to overwrite')
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
