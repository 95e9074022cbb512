"""Reads credentials and addresses from the user's files. Everything else is read from the cluster itself."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from talostack.errors import BadInput
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.network import host_of
from talostack.project.files import read_text
from talostack.project.state import Snapshot
from talostack.spec import bundle, documents
from talostack.spec.bundle import KeyPair, as_bundle
from talostack.spec.documents import dig
from talostack.spec.problems import Invalid

_KINDS = "a talosconfig, a secrets.yaml, a control plane's config, an OpenTofu state or a Pulumi stack's export"
_RESETS = "would reset a node if it is destroyed. Take it out of that tool's state, and never destroy it."


@dataclass(frozen=True, repr=False)
class Login:
    ca: KeyPair
    client: KeyPair | None = None
    """None if `ca` has its key."""


@dataclass(repr=False)
class ConnectionHints:
    logins: list[Login] = field(default_factory=list)
    routes: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of an endpoint and a node to reach through it."""
    warnings: list[str] = field(default_factory=list)

    def add_routes(self, endpoints: Sequence[Any], nodes: Sequence[Any]) -> None:
        hosts = [str(each).removesuffix(":50000") for each in endpoints or nodes if each]
        self.routes += [(endpoint, str(node)) for endpoint in hosts for node in (*nodes, endpoint) if node]


def read(paths: Sequence[Path], endpoints: Sequence[str], nodes: Sequence[str]) -> ConnectionHints:
    """Reads the files. `endpoints` and `nodes`, if given, replace those in the files."""
    hints = ConnectionHints()
    for path in paths:
        try:
            _read(path, hints)
        except Invalid as invalid:
            raise BadInput(f"{path}: {invalid.cause}. {invalid.fix}.") from None
        except (ValueError, TypeError, KeyError, AttributeError):
            raise BadInput(f"{path}: it is damaged. Give {_KINDS}, as its tool wrote it.") from None
    if not hints.logins:
        raise BadInput("These files hold no secrets of a Talos cluster. Give its talosconfig too.")
    if endpoints or nodes:
        hosts, hints.routes = endpoints or list(dict(hints.routes)), []
        hints.add_routes(hosts, nodes)
    elif len({login.ca.crt for login in hints.logins}) > 1:
        raise BadInput("These files are about several clusters. Give --endpoint, with a control plane of the one.")
    if not hints.routes:
        raise BadInput("These files name no node. Give --endpoint, with the address of a control plane.")
    # Prefer a CA's key, which issues a new certificate. A stored certificate may have expired.
    by_ca = {each.ca.crt: each for each in sorted(hints.logins, key=lambda login: not login.client)}
    return ConnectionHints(list(by_ca.values()), list(dict.fromkeys(hints.routes)), hints.warnings)


def _read(path: Path, hints: ConnectionHints) -> None:
    text = read_text(path)
    # A state is too large for the YAML reader's limits.
    found = [json.loads(text)] if re.match(r'\s*\{\s*"', text) else documents.load(text)
    first = next(iter(found), None)
    if dig(first, "contexts"):
        _talosconfig(first, hints)
    elif (resources := _resources(first)) is not None:
        _state(path, resources, hints)
    elif dig(secrets := as_bundle(found), "certs"):
        if (config := MachineConfig(found)).role in ("worker", "join"):
            raise Invalid("it is a worker's config, which holds no key to the cluster", "Give a control plane's")
        hints.logins.append(_by_bundle(secrets))
        hints.add_routes([host_of(config.endpoint)] if config.endpoint else [], [])
    else:
        raise Invalid("it is none of the files that adopt reads", f"Give {_KINDS}")


def _by_bundle(secrets: Any) -> Login:
    return Login(bundle.ca(bundle.normalise(documents.dump([secrets])), "os"))


def _by_client(ca: Any, certificate: Any, key: Any) -> Login:
    login = Login(KeyPair(str(ca), ""), client := KeyPair(str(certificate), str(key)))
    _ = login.ca.certificate, client.certificate, client.private_key
    return login


def _talosconfig(config: Any, hints: ConnectionHints) -> None:
    context = config["contexts"].get(config.get("context"))
    if not dig(context, "key"):
        fix = "Pick the cluster with `talosctl config context`, or give a control plane's config"
        raise Invalid("its current context has no client certificate", fix)
    hints.logins.append(_by_client(context["ca"], context["crt"], context["key"]))
    hints.add_routes(context.get("endpoints") or [], context.get("nodes") or [])


def _resources(state: Any) -> list[tuple[str, dict[str, Any]]] | None:
    """Returns the Talos provider's resources with their names, or None if the file is not a state."""
    if dig(state, "encrypted_data"):
        raise Invalid("it is an encrypted OpenTofu state", "Give what `tofu state pull` prints")
    if deployment := dig(state, "deployment") or dig(state, "checkpoint", "latest"):
        ours = [each for each in deployment.get("resources") or () if each["type"].startswith("talos:")]
        if '"ciphertext"' in json.dumps(ours):
            raise Invalid("its secrets are encrypted", "Give what `pulumi stack export --show-secrets` prints")
        return [(each.name, each.outputs) for each in Snapshot.of({"resources": ours}).resources]
    if dig(state, "terraform_version"):
        return [(name, values) for kind, name, values in _of_tofu(state) if kind.startswith("talos_")]
    return None


def _of_tofu(state: Any) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yields each resource's type, name and values, from a state file or from `tofu show -json`."""
    modules = [dig(state, "values", "root_module") or state]
    for module in modules:
        modules += module.get("child_modules") or ()
        for each in module.get("resources") or ():
            every = [one["attributes"] for one in each["instances"]] if "instances" in each else [each["values"]]
            yield from ((each["type"], f"{each['type']}.{each['name']}", values) for values in every)


def _state(path: Path, resources: list[tuple[str, dict[str, Any]]], hints: ConnectionHints) -> None:
    resetting = {}
    for name, values in resources:
        own = _normalised(values)
        if secrets := own.get("machinesecrets"):
            hints.logins.append(_by_bundle(as_bundle([secrets])))
        elif (client := _normalised(own.get("clientconfiguration"))).get("clientkey"):
            hints.logins.append(_by_client(client["cacertificate"], client["clientcertificate"], client["clientkey"]))
        endpoints, nodes = (own.get(f"{key}s") or list(filter(None, [own.get(key)])) for key in ("endpoint", "node"))
        hints.add_routes(endpoints, nodes)
        if dig(own, "ondestroy", "reset"):
            resetting[name] = True
    if resetting:
        hints.warnings.append(f"{path}: {', '.join(resetting)} {_RESETS}")


def _normalised(values: Any) -> dict[str, Any]:
    """Normalises the keys, as OpenTofu writes `client_key` and Pulumi `clientKey`."""
    return {key.replace("_", "").lower(): value for key, value in (values or {}).items()}
