"""What the user's files tell of the way into a cluster. All else is read from the cluster itself."""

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
_RESETS = (
    "{path}: {names} would reset a node if it is destroyed. Take it out of that tool's state, and never destroy it."
)


@dataclass(frozen=True, repr=False)
class Login:
    authority: KeyPair
    client: KeyPair | None = None
    """Without one, the authority has its key."""


@dataclass(repr=False)
class ConnectionHints:
    logins: list[Login] = field(default_factory=list)
    routes: list[tuple[str, str]] = field(default_factory=list)
    """Each is an endpoint, and a node to ask for there."""
    notes: list[str] = field(default_factory=list)

    def add_routes(self, endpoints: Sequence[Any], nodes: Sequence[Any]) -> None:
        doors = [str(each).removesuffix(":50000") for each in endpoints or nodes if each]
        self.routes += [(door, str(node)) for door in doors for node in (*nodes, door) if node]


def read(paths: Sequence[Path], endpoints: Sequence[str], nodes: Sequence[str]) -> ConnectionHints:
    """Endpoints and nodes that are given take the place of those in the files."""
    leads = ConnectionHints()
    for path in paths:
        try:
            _read(path, leads)
        except Invalid as invalid:
            raise BadInput(f"{path}: {invalid.cause}. {invalid.fix}.") from None
        except (ValueError, TypeError, KeyError, AttributeError):
            raise BadInput(f"{path}: it is damaged. Give {_KINDS}, as its tool wrote it.") from None
    if not leads.logins:
        raise BadInput("These files hold no secrets of a Talos cluster. Give its talosconfig too.")
    if endpoints or nodes:
        doors, leads.routes = endpoints or list(dict(leads.routes)), []
        leads.add_routes(doors, nodes)
    elif len({login.authority.crt for login in leads.logins}) > 1:
        raise BadInput("These files are about several clusters. Give --endpoint, with a control plane of the one.")
    if not leads.routes:
        raise BadInput("These files name no node. Give --endpoint, with the address of a control plane.")
    # A CA's key makes a new certificate, and a stored one may have expired.
    by_authority = {each.authority.crt: each for each in sorted(leads.logins, key=lambda login: not login.client)}
    return ConnectionHints(list(by_authority.values()), list(dict.fromkeys(leads.routes)), leads.notes)


def _read(path: Path, leads: ConnectionHints) -> None:
    text = read_text(path)
    # A state is too large for the YAML reader's limits.
    found = [json.loads(text)] if re.match(r'\s*\{\s*"', text) else documents.load(text)
    first = next(iter(found), None)
    if dig(first, "contexts"):
        _talosconfig(first, leads)
    elif (resources := _resources(first)) is not None:
        _state(path, resources, leads)
    elif dig(secrets := as_bundle(found), "certs"):
        if (config := MachineConfig(found)).role in ("worker", "join"):
            raise Invalid("it is a worker's config, which holds no key to the cluster", "Give a control plane's")
        leads.logins.append(_by_bundle(secrets))
        leads.add_routes([host_of(config.endpoint)] if config.endpoint else [], [])
    else:
        raise Invalid("it is none of the files that adopt reads", f"Give {_KINDS}")


def _by_bundle(secrets: Any) -> Login:
    return Login(bundle.authority(bundle.tidy(documents.dump([secrets])), "os"))


def _by_client(ca: Any, certificate: Any, key: Any) -> Login:
    login = Login(KeyPair(str(ca), ""), client := KeyPair(str(certificate), str(key)))
    _ = login.authority.certificate, client.certificate, client.private_key
    return login


def _talosconfig(config: Any, leads: ConnectionHints) -> None:
    context = config["contexts"].get(config.get("context"))
    if not dig(context, "key"):
        fix = "Pick the cluster with `talosctl config context`, or give a control plane's config"
        raise Invalid("its current context has no client certificate", fix)
    leads.logins.append(_by_client(context["ca"], context["crt"], context["key"]))
    leads.add_routes(context.get("endpoints") or [], context.get("nodes") or [])


def _resources(state: Any) -> list[tuple[str, dict[str, Any]]] | None:
    """The Talos provider's, each with its name. None if this is no state at all."""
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
    """A state file lists instances, and `tofu show -json` nests modules."""
    modules = [dig(state, "values", "root_module") or state]
    for module in modules:
        modules += module.get("child_modules") or ()
        for each in module.get("resources") or ():
            every = [one["attributes"] for one in each["instances"]] if "instances" in each else [each["values"]]
            yield from ((each["type"], f"{each['type']}.{each['name']}", values) for values in every)


def _state(path: Path, resources: list[tuple[str, dict[str, Any]]], leads: ConnectionHints) -> None:
    resetting = {}
    for name, values in resources:
        own = _folded(values)
        if secrets := own.get("machinesecrets"):
            leads.logins.append(_by_bundle(as_bundle([secrets])))
        elif (client := _folded(own.get("clientconfiguration"))).get("clientkey"):
            leads.logins.append(_by_client(client["cacertificate"], client["clientcertificate"], client["clientkey"]))
        endpoints, nodes = (own.get(f"{key}s") or list(filter(None, [own.get(key)])) for key in ("endpoint", "node"))
        leads.add_routes(endpoints, nodes)
        if dig(own, "ondestroy", "reset"):
            resetting[name] = True
    if resetting:
        leads.notes.append(_RESETS.format(path=path, names=", ".join(resetting)))


def _folded(values: Any) -> dict[str, Any]:
    """OpenTofu writes `client_key`, and Pulumi `clientKey`."""
    return {key.replace("_", "").lower(): value for key, value in (values or {}).items()}
