"""Pointing cluster.yaml and secrets.yaml at another backend."""

import os
from pathlib import Path

from talostack import messages
from talostack.clients import state_files
from talostack.errors import BadInput
from talostack.project import files, settings
from talostack.project.edits import Edit, ignoring, require_ignorable
from talostack.project.files import CLUSTER_FILE, LOCAL_STATE, SECRETS_FILE
from talostack.spec import documents, yaml_edit


class Rewrite(Edit):
    def apply(self) -> None:
        """At once, or not at all. The draft is where git ignores it, unless the file is a link to elsewhere."""
        final, ignored = self.path.resolve(), self.path.parent / LOCAL_STATE.parent
        ignored.mkdir(exist_ok=True)
        is_near = final.parent.stat().st_dev == ignored.stat().st_dev
        draft = (ignored if is_near else final.parent) / f"{self.path.name}.draft"
        draft.unlink(missing_ok=True)
        Edit(draft, "", self.data, mode=0o600).apply()
        if final.exists():
            draft.chmod(final.stat().st_mode)
        state_files.settle(draft, final)


def edits(folder: Path, url: str) -> list[Edit]:
    """In an order in which the two files never both name a backend, which no command would read."""
    cluster, secrets = folder / CLUSTER_FILE, folder / SECRETS_FILE
    other, home = (cluster, secrets) if settings.is_secret(url) else (secrets, cluster)
    found = [each for each in (_rewrite(other, None), _rewrite(home, url)) if each]
    if not any(each.path == secrets for each in found):
        return [*found]
    require_ignorable(secrets)
    return [*ignoring(folder, (SECRETS_FILE, f"{LOCAL_STATE.parent}/")), *found]


def _rewrite(path: Path, url: str | None) -> Rewrite | None:
    content, text = files.read_mapping(path, may_be_empty=True) if path.exists() else ({}, "")
    if (old := documents.dig(content, "state", "backend") or None) == url:
        return None
    if not os.access(path.resolve().parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise BadInput(f"{path}: it cannot be written, so it could not name the new backend. Make it writable.")
    with files.blaming(path):
        text = yaml_edit.with_value(text, "state", "backend", url)
    if old and path.name == SECRETS_FILE:
        # No other file may have its password.
        text = yaml_edit.with_comment(text, f"The state was moved from {messages.one_line(old)}")
    data = documents.encode_like(text, path.read_bytes() if path.exists() else b"")
    return Rewrite(path, f"{'set' if url else 'remove'} state.backend", data)
