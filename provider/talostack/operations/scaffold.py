"""init: the files of a new cluster's folder, and what an older folder lacks."""

import codecs
import json
import os
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from talostack.operations.editor_schema import editor_schema
from talostack.project import files, git_ignore
from talostack.project.failures import BadInput
from talostack.project.files import CLUSTER_FILE, SECRETS_FILE
from talostack.sources.openstack.rules.layout import POOL, VERSIONS, Layout
from talostack.spec import documents, fields

SCHEMA_FILE = "cluster.schema.json"
LOCAL_STATE = Path(".talostack/state")
PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml", "Pulumi.json")
_IGNORED = (SECRETS_FILE, ".talostack/", ".talostack-images/", "*kubeconfig", "*talosconfig")

_EXAMPLE = Layout(
    {"externalNetwork": "public"}, {"count": 3, "flavor": "m1.medium"}, {"count": 2, "flavor": "m1.large"}
)
_HINTS = {
    "externalNetwork": "from `openstack network list --external`",
    "flavor": "from `openstack flavor list`",
    "network": "fixed at creation",
    "nodeFloatingIps": "the quota has too few for each control plane; fixed at creation",
    "api": "the cloud lets no port hold a second address",
    "bootVolume": "the flavor has no disk that is large enough",
    "antiAffinity": "the quota has no room for a server group",
}

_CLUSTER = """\
# yaml-language-server: $schema={schema}
# Edit this file, then run `talostack plan` and `talostack converge`. Secrets go in secrets.yaml.
name: {name}

talos:
  version: {talos[version]}
  # extensions: [siderolabs/qemu-guest-agent]
  # configPatches:
  #   - machine: {{sysctls: {{vm.max_map_count: "262144"}}}}

kubernetes:
  version: {kubernetes[version]}
{scheduling}  # cni: none                   # to install your own, such as Cilium below

openstack:
{openstack}
  allow:
    talos: [CHANGE-ME]          # the addresses that you run talostack from, such as 203.0.113.7/32
    # kubernetes: [0.0.0.0/0]   # who else may reach the Kubernetes API

controlPlane:
{control_plane}
  # Only if this machine cannot reach a node that has no config yet, as on a tailnet. It puts the keys of the
  # cluster's CAs in the servers' user data, where the cloud's admins and the cluster's pods can read them.
  # exposeKeysInUserData: true
  # On bare metal, leave out `openstack` and the lines above, and give:
  # vip: {{address: 192.0.2.10}}
  # machines:
  #   rack-a: {{address: 192.0.2.11, installDisk: /dev/sda}}

workers:
  {pool}:
{workers}

# rollout:
#   windows:                    # reboots and removals start only within these
#     - {{cron: "0 2 * * sat", duration: 4h}}

# The state is in .talostack/ unless you name a Pulumi backend, here or, with a password, in secrets.yaml.
# Once the cluster is made, use `talostack move-state` for that.
# state:
#   backend: s3://bucket/prefix

# Add-ons. Each does nothing until you fill its section in.
"""

_SECRETS = """\
# Keep this file out of git, and keep a copy: without the passphrase the state cannot be read.
state:
  {passphrase}
  {backend}

# Without this section, OS_CLOUD or an openrc counts.
# cloud:
#   authUrl: https://keystone.example.com/v3
#   region: RegionOne
#   applicationCredentialId: ...
#   applicationCredentialSecret: ...

# Any other section is merged into cluster.yaml's, and marked secret.
# tailscale:
#   authKey: tskey-auth-...
"""


@dataclass(frozen=True, repr=False)
class Edit:
    path: Path
    what: str
    data: bytes
    appends: bool = False
    mode: int = 0o666

    def make(self) -> None:
        flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if self.appends else os.O_TRUNC)
        with os.fdopen(os.open(self.path, flags, self.mode), "wb") as file:
            file.write(self.data)


def edits(name: str | None, fitted: Callable[[], Layout | None] = lambda: None) -> list[Edit]:
    """.gitignore comes first, so that the secrets are never there without it. Only a new file is `fitted`."""
    if not Path(CLUSTER_FILE).exists() and any(map(Path.exists, map(Path, PROJECT_FILES))):
        raise BadInput("This folder has a Pulumi program, which needs no cluster.yaml. Use an empty folder.")
    addons, cluster = files.installed().addons, Path(CLUSTER_FILE)
    git_ignore.require_ignorable(Path(SECRETS_FILE))
    found = ignoring(_IGNORED)
    if cluster.exists():
        present, text = files.read_mapping(cluster)
        if name not in (None, present.get("name")):
            raise BadInput(f"{cluster} is there already, and names another cluster. Use an empty folder.")
        named = {*present, *re.findall(r"^#* ?([\w.-]+):", text, re.MULTILINE)}
        missing = {key: each.template for key, each in addons.items() if key not in named and each.template not in text}
        if missing:
            found.append(_addition(cluster, f"add {', '.join(missing)}", _sections(list(missing.values()))))
    else:
        text = _cluster(_name(name), fitted() or _EXAMPLE)
        found.append(Edit(cluster, "create", (text + _sections([each.template for each in addons.values()])).encode()))
    if not Path(SECRETS_FILE).exists():
        found.append(Edit(Path(SECRETS_FILE), "create", _secrets(is_new=not cluster.exists()).encode(), mode=0o600))
    schema, file = (json.dumps(editor_schema(addons.values()), indent=1) + "\n").encode(), Path(SCHEMA_FILE)
    if not file.exists() or file.read_bytes() != schema:
        found.append(Edit(file, "update" if file.exists() else "create", schema))
    return found


def ignoring(patterns: Sequence[str]) -> list[Edit]:
    if not (lines := git_ignore.missing(patterns)):
        return []
    return [_addition(git_ignore.IGNORE_FILE, f"ignore {', '.join(lines)}", "".join(f"{n}\n" for n in lines))]


def _cluster(name: str, layout: Layout) -> str:
    return _CLUSTER.format(
        schema=SCHEMA_FILE,
        name=_inline(name),
        scheduling="" if layout.workers["count"] else "  scheduleOnControlPlanes: true # as there is no worker\n",
        openstack=_lines(layout.openstack, "  ", _HINTS),
        control_plane=_lines(layout.control_plane, "  ", _HINTS),
        pool=POOL,
        workers=_lines(layout.workers, "    ", {}),
        **VERSIONS,
    )


def _lines(section: Mapping[str, Any], indent: str, hints: Mapping[str, str]) -> str:
    lines = {key: f"{indent}{key}: {_inline(value)}" for key, value in section.items()}
    return "\n".join(f"{line:31} # {hints[key]}" if key in hints else line for key, line in lines.items())


def _inline(value: Any) -> str:
    """A cloud's names may hold any sign."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_inline(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, str) and not re.fullmatch(r"[\w./-]+", value, re.ASCII):
        return json.dumps(value, ensure_ascii=not value.isprintable())
    return documents.dump([value]).splitlines()[0]


def _name(given: str | None) -> str:
    folder = re.sub(r"[^a-z0-9]+", "-", Path.cwd().name.lower())[:30].strip("-")
    try:
        return TypeAdapter(fields.Name).validate_python(folder or "cluster" if given is None else given)
    except ValidationError as failure:
        invalid = failure.errors()[0]["ctx"]["error"]
        raise BadInput(f"NAME: {invalid.cause}. {invalid.fix}.") from None


def _sections(templates: list[str]) -> str:
    return "".join(f"\n{template.strip()}\n" for template in templates)


def _secrets(*, is_new: bool) -> str:
    """In a clone of an older folder, a new passphrase and an empty state would make the cluster a second time."""
    backend = os.environ.get("PULUMI_BACKEND_URL")
    fresh = not (LOCAL_STATE.joinpath(".pulumi/stacks").exists() or (not is_new and Path(SCHEMA_FILE).exists()))
    return _SECRETS.format(
        passphrase=f"passphrase: {secrets.token_hex(24)}" if fresh else "# passphrase: the one that the state has",
        backend=f"backend: {json.dumps(backend)}"
        if backend and is_new
        else "# backend: postgres://user:password@host/db",
    )


def _addition(path: Path, what: str, text: str) -> Edit:
    """In the file's own encoding and line ends."""
    old = path.read_bytes() if path.exists() else b""
    encoding = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(old[:2], "utf-8")
    before = old.decode(encoding, errors="replace")
    text = "\n" * bool(before and not before.endswith("\n")) + text
    return Edit(path, what, text.replace("\n", "\r\n" if "\r\n" in before else "\n").encode(encoding), appends=True)
