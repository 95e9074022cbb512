"""The files of an adopted cluster's folder."""

from dataclasses import replace
from pathlib import Path

from talostack.adoption.commands.draft import Draft
from talostack.operations import scaffold
from talostack.project.failures import BadInput
from talostack.project.files import CLUSTER_FILE, SECRETS_FILE
from talostack.spec import documents

_HEAD = f"""\
# yaml-language-server: $schema={scaffold.SCHEMA_FILE}
# `talostack plan` shows each node's differences. Nothing is changed while adoption.locked is true.
# The secrets bundle, and each patch that may hold a secret, are in {SECRETS_FILE}.
"""


def require_room() -> None:
    for name in (CLUSTER_FILE, SECRETS_FILE, *scaffold.PROJECT_FILES):
        if Path(name).exists():
            raise BadInput(f"This folder has a {name}. Use an empty one, and give your files by their paths.")


def edits(draft: Draft) -> list[scaffold.Edit]:
    """Those of a new cluster, with the draft in place of the example."""

    def filled(edit: scaffold.Edit) -> scaffold.Edit:
        if edit.path.name == CLUSTER_FILE:
            return replace(edit, data=(_HEAD + documents.dump([draft.plain])).encode())
        if edit.path.name == SECRETS_FILE:
            return replace(edit, data=edit.data + b"\n" + documents.dump([draft.hidden]).encode())
        return edit

    return list(map(filled, scaffold.edits(draft.plain["name"])))
