"""The files that `talostack init` and `talostack adopt` write to a new folder, or add to an existing one."""

import json
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic.json_schema import models_json_schema

from talostack.addons.api import Addon
from talostack.errors import BadInput
from talostack.operations.validate import installed_addons
from talostack.project import files
from talostack.project.edits import Edit, appending, ignoring, require_ignorable
from talostack.project.files import CLUSTER_FILE, LOCAL_STATE, PROJECT_FILES, SECRETS_FILE
from talostack.project.settings import Settings
from talostack.spec import documents, fields, introspection
from talostack.spec.cluster import ClusterSpec

SCHEMA_FILE = "cluster.schema.json"
_IGNORED = (SECRETS_FILE, ".talostack/", ".talostack-images/", "*kubeconfig", "*talosconfig")
_SCHEMA_COMMENT = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"

_ADOPTED = f"""\
# `talostack plan` shows each node's differences. Nothing is changed while adoption.locked is true.
# The secrets bundle, and each patch that may hold a secret, are in {SECRETS_FILE}.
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


def edits(folder: Path, environment: Mapping[str, str], name: str | None, declare: Callable[[str], str]) -> list[Edit]:
    """Returns the edits that add what the folder lacks. `declare` returns a new cluster.yaml for a cluster's name.

    .gitignore comes first, so that the secrets are never there without it.
    """
    cluster, hidden, schema = folder / CLUSTER_FILE, folder / SECRETS_FILE, folder / SCHEMA_FILE
    if not cluster.exists() and files.has_program(folder):
        raise BadInput("This folder has a Pulumi program, which needs no cluster.yaml. Use an empty folder.")
    addons = installed_addons().addons
    require_ignorable(hidden)
    found = ignoring(folder, _IGNORED)
    if cluster.exists():
        present, text = files.read_mapping(cluster)
        if name not in (None, present.get("name")):
            raise BadInput(f"{cluster} is there already, and names another cluster. Use an empty folder.")
        named = {*present, *re.findall(r"^#* ?([\w.-]+):", text, re.MULTILINE)}
        missing = {key: each.template for key, each in addons.items() if key not in named and each.template not in text}
        if missing:
            found.append(appending(cluster, f"add {', '.join(missing)}", _sections(missing.values())))
    else:
        default = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower())[:30].strip("-") or "cluster"
        text = _SCHEMA_COMMENT + declare(files.checked("NAME", fields.Name, default if name is None else name))
        found.append(Edit(cluster, "create", (text + _sections(each.template for each in addons.values())).encode()))
    if not hidden.exists():
        found.append(Edit(hidden, "create", _secrets(folder, environment).encode(), mode=0o600))
    data = (json.dumps(editor_schema(addons.values()), indent=1) + "\n").encode()
    if not schema.exists() or schema.read_bytes() != data:
        found.append(Edit(schema, "update" if schema.exists() else "create", data))
    return found


def require_empty(folder: Path) -> None:
    """Raises if the folder has a declaration or a program, which an adoption must not add to."""
    for name in (CLUSTER_FILE, SECRETS_FILE, *PROJECT_FILES):
        if (folder / name).exists():
            raise BadInput(f"This folder has a {name}. Use an empty one, and give your files by their paths.")


def adoption_edits(
    folder: Path, environment: Mapping[str, str], plain: dict[str, Any], hidden: dict[str, Any]
) -> list[Edit]:
    """Returns the edits for a new folder, with an adopted cluster's declaration in its two files."""

    def filled(edit: Edit) -> Edit:
        if edit.path.name == CLUSTER_FILE:
            return replace(edit, data=(_SCHEMA_COMMENT + _ADOPTED + documents.dump([plain])).encode())
        if edit.path.name == SECRETS_FILE:
            return replace(edit, data=edit.data + b"\n" + documents.dump([hidden]).encode())
        return edit

    return list(map(filled, edits(folder, environment, plain["name"], lambda _: "")))


def _sections(templates: Iterable[str]) -> str:
    return "".join(f"\n{template.strip()}\n" for template in templates)


def _secrets(folder: Path, environment: Mapping[str, str]) -> str:
    is_new, backend = not (folder / CLUSTER_FILE).exists(), environment.get("PULUMI_BACKEND_URL")
    # In a clone of an existing folder, a new passphrase and an empty state would create the cluster a second time.
    has_state = (folder / LOCAL_STATE / ".pulumi/stacks").exists() or (not is_new and (folder / SCHEMA_FILE).exists())
    example = "# backend: postgres://user:password@host/db"
    return _SECRETS.format(
        passphrase="# passphrase: the one that the state has" if has_state else f"passphrase: {secrets.token_hex(24)}",
        backend=f"backend: {json.dumps(backend)}" if backend and is_new else example,
    )


def editor_schema(addons: Iterable[Addon]) -> dict[str, Any]:
    """Returns a JSON Schema of cluster.yaml, for editors."""
    sections: dict[str, Any] = {}
    definitions = models_json_schema([(ClusterSpec, "validation"), (Settings, "validation")])[1]["$defs"]
    for model in (ClusterSpec, Settings):
        sections |= definitions.pop(model.__name__)["properties"]
    for addon in addons:
        sections[addon.name] = {"description": addon.summary}
        if introspection.is_model(model := getattr(addon, "model", None)):  # type: ignore[assignment]
            own = model.model_json_schema(ref_template=f"#/$defs/{addon.name}.{{model}}")
            definitions |= {f"{addon.name}.{name}": each for name, each in own.pop("$defs", {}).items()}
            sections[addon.name]["anyOf"] = [own, {"type": "null"}]
    lenient = _lenient({"properties": sections, "$defs": definitions})
    top = {"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object", "additionalProperties": False}
    return top | {"required": ["name", "talos", "kubernetes", "controlPlane"], **lenient}


def _lenient(schema: Any) -> Any:
    """Loosens the schema to match the reader: text needs no quotes, and a required key may be in secrets.yaml."""
    if isinstance(schema, list):
        return list(map(_lenient, schema))
    if not isinstance(schema, dict):
        return schema
    kept = {
        key: _lenient(value) for key, value in schema.items() if not (key == "required" and isinstance(value, list))
    }
    return kept | {"type": ["string", "number", "boolean"]} if kept.get("type") == "string" else kept
