"""`talostack move-state`: copies and checks each stack, sets the old ones aside, and then names the new backend.

After a kill, the two backends show how far the move got. Until the end, the files name the old backend, which either
still has the cluster or shows that it has moved.
"""

import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from talostack import messages
from talostack.clients import state_files
from talostack.errors import BadInput, TalostackError
from talostack.project import files, locks, moved_state, settings
from talostack.project.edits import Edit, ignoring, require_ignorable
from talostack.project.files import CLUSTER_FILE, LOCAL_STATE, SECRETS_FILE
from talostack.project.folder import Project
from talostack.project.reporter import Reporter
from talostack.project.stack_store import Store
from talostack.project.state import Exported, resources_in
from talostack.spec import documents, yaml_edit

# The fingerprints of the copies that an unfinished move has created.
_COPIED = LOCAL_STATE.with_name("copied")
_BY_HAND = "set state.backend by hand"


def move(project: Project, reporter: Reporter, url: str, *, dry_run: bool, unlock: bool) -> None:
    source, target = Store.of(project.engine), Store.of(project.engine, url)
    edits = backend_edits(project.engine.folder, url)
    if source.environment != target.environment:
        _Move(project.stack, source, target, reporter, dry_run, unlock).run()
        # The files may have been edited meanwhile.
        edits = backend_edits(project.engine.folder, url)
    elif not edits:
        reporter.write(f"The state is in {target.where} already.")
    for edit in edits:
        reporter.write(edit.perform(dry_run=dry_run))
    if not dry_run:
        (project.engine.folder / _COPIED).unlink(missing_ok=True)


def take_back(project: Project, reporter: Reporter, *, dry_run: bool) -> None:
    """Gives the stacks that the last move set aside their names again, after a confirmation."""
    store, cluster = Store.of(project.engine), project.stack
    names = store.names()
    if cluster in names:
        reporter.write(f"{store.where} has the stack {cluster}, so there is nothing to take back.")
        return
    if not (prefix := moved_state.last_prefix(cluster, names)):
        raise BadInput(f"{store.where} has no state of {cluster} set aside. Name the old backend in state.backend.")
    if not dry_run:
        reporter.confirm([f"use {prefix}{cluster} again, which is safe only if nobody uses the state that was moved"])
        _take_back(store, cluster, prefix)
    for stack in moved_state.stacks_of(cluster, names, prefix):
        reporter.write(f"{stack}: {'would be ' if dry_run else ''}taken back")


def _take_back(store: Store, cluster: str, prefix: str) -> None:
    """Renames the stacks back. The cluster's comes last, because no command runs without it."""
    names = store.names()
    for stack in reversed(moved_state.stacks_of(cluster, names, prefix)):
        if stack not in names:
            store.rename(prefix + stack, stack)


@dataclass(repr=False)
class _Move:
    cluster: str
    source: Store
    target: Store
    reporter: Reporter
    dry_run: bool
    unlock: bool
    checked: dict[str, Exported] = field(default_factory=dict)

    @property
    def _copied(self) -> Path:
        return self.source.folder / _COPIED

    def run(self) -> None:
        if self._copied.exists() and not self.dry_run:
            self.target.repair(self.cluster)
        # A run may change a stack between its copy and its renaming, so this repeats until none is left to rename.
        while not self._round():
            pass

    def _round(self) -> bool:
        """Copies the stacks and sets them aside. Returns whether the move is complete."""
        here, there = self.source.names(), self.target.names()
        live = moved_state.stacks_of(self.cluster, here)
        prefix = None if self.cluster in here else moved_state.last_prefix(self.cluster, here)
        if self.cluster not in here and not prefix:
            self._join(there)
            return True
        if prefix and self.cluster not in there:
            self._refuse_moved_state(prefix, there)
        # The prefix that each stack has now.
        stacks = dict.fromkeys(moved_state.stacks_of(self.cluster, here, prefix), prefix) if prefix else {}
        stacks |= dict.fromkeys(live, "")
        for stack in live:
            self.source.require_idle(stack, clear_dead_lock=not self.dry_run)
        ours = {stack: self._read_complete(stack, stacks[stack]) for stack in sorted(stacks)}
        theirs = {stack: self.target.read(stack) for stack in moved_state.stacks_of(self.cluster, there)}
        self._require_replaceable(ours, theirs)
        for stack, export in ours.items():
            self._copy(stack, stacks[stack], export, theirs.get(stack))
        for stack in theirs.keys() - ours.keys():
            if not self.dry_run:
                self.target.forget(stack, force=True)
            fate = "would be removed" if self.dry_run else "is removed"
            self.reporter.write(f"{stack}: its add-on is gone, so its copy {fate}")
        self._set_aside(live, prefix or moved_state.new_prefix(datetime.now(UTC)), here)
        return self.dry_run or not live

    def _join(self, there: list[str]) -> None:
        """Uses a state that is already in the target, as in a new clone or after a kill between the files' edits."""
        if self.cluster not in there:
            raise BadInput(
                f"{self.source.where} has no stack {self.cluster}, so there is no state to move. Nothing was changed. "
                f"Run this where the state is, or for a new cluster {_BY_HAND}."
            )
        self.target.read(self.cluster, show_secrets=True)
        self.reporter.write(f"{self.cluster}: it is in {self.target.where} already")

    def _refuse_moved_state(self, prefix: str, there: list[str]) -> None:
        """Raises for a state that was set aside and is not in the target. The target may be the source itself."""
        if prefix + self.cluster not in there:
            raise BadInput(
                f"The state of {self.cluster} was moved before, and not to {self.target.where}. Nothing was changed. "
                "Give the backend that it went to. If that is lost, run `talostack move-state --take-back` first."
            )
        if not self.dry_run:
            _take_back(self.source, self.cluster, prefix)
        raise BadInput(
            f"{self.target.where} is the backend that the state is in, by another name, so the state stays as it was. "
            f"To use that name, {_BY_HAND}."
        )

    def _read_complete(self, stack: str, prefix: str) -> Exported:
        export = self.source.read(stack, prefix)
        # An import drops pending operations, which are the only trace of what the run was creating.
        if export["deployment"].get("pending_operations") or self.source.was_repaired(stack):
            raise TalostackError(
                f"A run on {stack} was cut off, and a copy would lose track of what it left. Nothing was changed. "
                "Run `talostack converge`, or `talostack sweep`, and then this command again."
            )
        return export

    def _require_replaceable(self, ours: dict[str, Exported], theirs: dict[str, Exported]) -> None:
        copied = self._copied.read_text(errors="replace").split() if self._copied.exists() else []
        for stack, export in theirs.items():
            if not moved_state.may_replace(resources_in(export), resources_in(ours.get(stack, {})), copied):
                raise BadInput(
                    f"{self.target.where} has a different stack {stack}. Nothing was changed. If it is another "
                    "cluster's, give another folder, prefix or database. If a colleague has moved this cluster's "
                    f"state there, {_BY_HAND}."
                )

    def _copy(self, stack: str, prefix: str, export: Exported, there: Exported | None) -> None:
        if there and stack in self.checked and resources_in(self.checked[stack]) == resources_in(export):
            return
        desired = resources_in(self.source.read(stack, prefix, show_secrets=True))
        if self.dry_run:
            self.reporter.write(f"{stack}: {len(desired)} resources would be copied to {self.target.where}")
            return
        fingerprint = moved_state.fingerprint(resources_in(export))
        is_same = there and moved_state.fingerprint(resources_in(there)) == fingerprint
        if not (desired and is_same and self._reads_back(stack, desired)):
            _record(self._copied, fingerprint)
            self._put(stack, export)
            if not self._reads_back(stack, desired):
                raise TalostackError(
                    f"The copy of {stack} in {self.target.where} differs from the state, so the files still name the "
                    "old backend. Let any other run end, and run this command again."
                )
        self.target.flush(stack)
        self.checked[stack] = export
        self.reporter.write(f"{stack}: {len(desired)} resources copied to {self.target.where}, and checked")

    def _reads_back(self, stack: str, desired: list[dict[str, object]]) -> bool:
        copy = self.target.read(stack, show_secrets=True)
        if (copy["deployment"].get("secrets_providers") or {}).get("type") == "service" and not self.target.is_hosted:
            raise TalostackError(
                f"The copy of {stack} still needs Pulumi Cloud for its secrets, so the files still name the old "
                "backend. Update Pulumi, which then encrypts them again, and run this command again."
            )
        return resources_in(copy) == desired

    def _put(self, stack: str, export: Exported) -> None:
        if self.unlock:
            self.target.unlock_if_locked(stack)
        try:
            self.target.put(stack, export)
        except locks.Held as held:
            # The usual advice, `talostack unlock`, would act on the old backend.
            advice = f"That is in {self.target.where}. Wait, or if you are sure that it has ended, add --unlock."
            raise locks.Held(held.holders, advice) from None

    def _set_aside(self, stacks: list[str], prefix: str, here: list[str]) -> None:
        """Renames the old stacks. The cluster's comes first, because no command runs without it."""
        for stack in stacks:
            if not self.dry_run:
                if prefix + stack in here:  # A rename writes the new stack, and then removes the old.
                    self.source.forget(prefix + stack, force=True)
                self.source.rename(stack, prefix + stack)
            fate = "would be set aside" if self.dry_run else "set aside"
            self.reporter.write(f"{stack}: {fate} as {prefix}{stack} in {self.source.where}")


def _record(path: Path, fingerprint: str) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        file.write(f"\n{fingerprint}\n")
        file.flush()
        os.fsync(file)


class Rewrite(Edit):
    def apply(self) -> None:
        """Replaces the file atomically. The draft is in a folder that git ignores, if that is on the same device."""
        final, ignored = self.path.resolve(), self.path.parent / LOCAL_STATE.parent
        ignored.mkdir(exist_ok=True)
        is_near = final.parent.stat().st_dev == ignored.stat().st_dev
        draft = (ignored if is_near else final.parent) / f"{self.path.name}.draft"
        draft.unlink(missing_ok=True)
        Edit(draft, "", self.data, mode=0o600).apply()
        if final.exists():
            draft.chmod(final.stat().st_mode)
        state_files.settle(draft, final)


def backend_edits(folder: Path, url: str) -> list[Edit]:
    """Returns the edits that name the new backend. In this order, the two files never both name one."""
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
    with files.naming_in_errors(path):
        text = yaml_edit.with_value(text, "state", "backend", url)
    if old and path.name == SECRETS_FILE:
        # The old URL's password may not be kept anywhere else.
        text = yaml_edit.with_comment(text, f"The state was moved from {messages.one_line(old)}")
    data = documents.encode_like(text, path.read_bytes() if path.exists() else b"")
    return Rewrite(path, f"{'set' if url else 'remove'} state.backend", data)
