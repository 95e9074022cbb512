"""move-state: copy and check each stack, set the old ones aside, and only then name the new backend.

Where a killed move got to is read from the two backends. Until the end the files name the old one, in which the cluster
either still is, or is known to have moved.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from talostack.errors import TalostackError
from talostack.operations import backend_setting, scaffold
from talostack.plan import state_moves
from talostack.project import locks
from talostack.project.failures import BadInput
from talostack.project.folder import Project
from talostack.project.stack_store import Export, Store

# The fingerprints of the copies that an unfinished move has made.
_COPIED = scaffold.LOCAL_STATE.with_name("copied")
_BY_HAND = "set state.backend by hand"
Tell = Callable[[str], None]


def move(place: Project, url: str, tell: Tell, *, dry_run: bool, unlock: bool) -> None:
    source, target = Store.of(place.engine), Store.of(place.engine, url)
    edits = backend_setting.edits(url)
    if source.environment != target.environment:
        _Move(place.stack, source, target, tell, dry_run, unlock).run()
        # They may have been edited meanwhile.
        edits = backend_setting.edits(url)
    elif not edits:
        tell(f"The state is in {target.where} already.")
    for edit in edits:
        if not dry_run:
            edit.make()
        tell(f"{edit.path}: {'would ' * dry_run}{edit.what}")
    if not dry_run:
        _COPIED.unlink(missing_ok=True)


def take_back(place: Project, tell: Tell, confirm: Callable[[list[str]], None], *, dry_run: bool) -> None:
    store = Store.of(place.engine)
    names = store.names()
    if place.stack in names:
        tell(f"{store.where} has the stack {place.stack}, so there is nothing to take back.")
        return
    if not (prefix := state_moves.last_prefix(place.stack, names)):
        raise BadInput(f"{store.where} has no state of {place.stack} set aside. Name the old backend in state.backend.")
    if not dry_run:
        confirm([f"use {prefix}{place.stack} again, which is safe only if nobody uses the state that was moved"])
        _take_back(store, place.stack, prefix)
    for stack in state_moves.family(place.stack, names, prefix):
        tell(f"{stack}: {'would be ' * dry_run}taken back")


def _take_back(store: Store, cluster: str, prefix: str) -> None:
    """The cluster's comes last, since no command goes on without it."""
    names = store.names()
    for stack in reversed(state_moves.family(cluster, names, prefix)):
        if stack not in names:
            store.rename(prefix + stack, stack)


@dataclass(repr=False)
class _Move:
    cluster: str
    source: Store
    target: Store
    tell: Tell
    dry_run: bool
    unlock: bool
    checked: dict[str, Export] = field(default_factory=dict)

    def run(self) -> None:
        if _COPIED.exists() and not self.dry_run:
            self.target.repair(self.cluster)
        # A run may get in between a stack's copy and its renaming, so the last round finds every stack aside.
        while not self._round():
            pass

    def _round(self) -> bool:
        here, there = self.source.names(), self.target.names()
        live = state_moves.family(self.cluster, here)
        prefix = None if self.cluster in here else state_moves.last_prefix(self.cluster, here)
        if self.cluster not in here and not prefix:
            self._join(there)
            return True
        if prefix and self.cluster not in there:
            self._refuse_to_revive(prefix, there)
        # By each stack, the prefix that it has now.
        stacks = dict.fromkeys(state_moves.family(self.cluster, here, prefix), prefix) if prefix else {}
        stacks |= dict.fromkeys(live, "")
        for stack in live:
            self.source.require_idle(stack, clears=not self.dry_run)
        ours = {stack: self._whole(stack, stacks[stack]) for stack in sorted(stacks)}
        theirs = {stack: self.target.read(stack) for stack in state_moves.family(self.cluster, there)}
        self._require_room(ours, theirs)
        for stack, export in ours.items():
            self._copy(stack, stacks[stack], export, theirs.get(stack))
        for stack in theirs.keys() - ours.keys():
            if not self.dry_run:
                self.target.forget(stack, force=True)
            self.tell(f"{stack}: its add-on is gone, so its copy {'would be' if self.dry_run else 'is'} removed")
        self._set_aside(live, prefix or state_moves.new_prefix(datetime.now(UTC)), here)
        return self.dry_run or not live

    def _join(self, there: list[str]) -> None:
        """As in a new clone, or after a kill between the edits of the two files."""
        if self.cluster not in there:
            raise BadInput(
                f"{self.source.where} has no stack {self.cluster}, so there is no state to move. Nothing was changed. "
                f"Run this where the state is, or for a new cluster {_BY_HAND}."
            )
        self.target.read(self.cluster, in_clear=True)
        self.tell(f"{self.cluster}: it is in {self.target.where} already")

    def _refuse_to_revive(self, prefix: str, there: list[str]) -> None:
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

    def _whole(self, stack: str, prefix: str) -> Export:
        export = self.source.read(stack, prefix)
        # An import drops them, and with them the only trace of what the run was making.
        if export.deployment.get("pending_operations") or self.source.was_repaired(stack):
            raise TalostackError(
                f"A run on {stack} was cut off, and a copy would lose track of what it left. Nothing was changed. "
                "Run `talostack converge`, or `talostack sweep`, and then this command again."
            )
        return export

    def _require_room(self, ours: dict[str, Export], theirs: dict[str, Export]) -> None:
        copied = _COPIED.read_text(errors="replace").split() if _COPIED.exists() else []
        for stack, export in theirs.items():
            if not state_moves.may_replace(export.resources, ours[stack].resources if stack in ours else [], copied):
                raise BadInput(
                    f"{self.target.where} has a different stack {stack}. Nothing was changed. If it is another "
                    "cluster's, give another folder, prefix or database. If a colleague has moved this cluster's "
                    f"state there, {_BY_HAND}."
                )

    def _copy(self, stack: str, prefix: str, export: Export, there: Export | None) -> None:
        if there and stack in self.checked and self.checked[stack].resources == export.resources:
            return
        wanted = self.source.read(stack, prefix, in_clear=True).resources
        if self.dry_run:
            self.tell(f"{stack}: {len(wanted)} resources would be copied to {self.target.where}")
            return
        is_same = there and state_moves.fingerprint(there.resources) == state_moves.fingerprint(export.resources)
        if not (wanted and is_same and self._reads_back(stack, wanted)):
            _note(state_moves.fingerprint(export.resources))
            with self._explained_lock(stack):
                self.target.put(stack, export)
            if not self._reads_back(stack, wanted):
                raise TalostackError(
                    f"The copy of {stack} in {self.target.where} differs from the state, so the files still name the "
                    "old backend. Let any other run end, and run this command again."
                )
        self.target.flush(stack)
        self.checked[stack] = export
        self.tell(f"{stack}: {len(wanted)} resources copied to {self.target.where}, and checked")

    def _reads_back(self, stack: str, wanted: list[dict[str, object]]) -> bool:
        copy = self.target.read(stack, in_clear=True)
        if (copy.deployment.get("secrets_providers") or {}).get("type") == "service" and not self.target.is_hosted:
            raise TalostackError(
                f"The copy of {stack} still needs Pulumi Cloud for its secrets, so the files still name the old "
                "backend. Update Pulumi, which then encrypts them anew, and run this command again."
            )
        return copy.resources == wanted

    @contextlib.contextmanager
    def _explained_lock(self, stack: str) -> Iterator[None]:
        """`talostack unlock` would go to the old backend."""
        if self.unlock:
            self.target.unlock_if_any(stack)
        try:
            yield
        except locks.Held as held:
            advice = f"That is in {self.target.where}. Wait, or if you are sure that it has ended, add --unlock."
            raise locks.Held(held.holders, advice) from None

    def _set_aside(self, stacks: list[str], prefix: str, here: list[str]) -> None:
        """The cluster's comes first, since no command goes on without it."""
        for stack in stacks:
            if not self.dry_run:
                if prefix + stack in here:  # A rename writes the new stack, and then removes the old.
                    self.source.forget(prefix + stack, force=True)
                self.source.rename(stack, prefix + stack)
            self.tell(f"{stack}: {'would be ' * self.dry_run}set aside as {prefix}{stack} in {self.source.where}")


def _note(fingerprint: str) -> None:
    _COPIED.parent.mkdir(exist_ok=True)
    with _COPIED.open("a") as file:
        file.write(f"\n{fingerprint}\n")
        file.flush()
        os.fsync(file)
