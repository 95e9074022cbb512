"""Explains a patch that is written for another format than the node's config, and shows it in the right one."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from talostack import messages
from talostack.machineconfig import known_fields, redact
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.patches import Patch
from talostack.spec import documents
from talostack.spec.documents import Document, Plain, dig
from talostack.spec.layouts import lookup, translation, v1_14
from talostack.spec.layouts.layout import DELETE
from talostack.spec.nodes import Node
from talostack.spec.problems import Path, Problem

_MOST_NAMED, _LONGEST_VALUE, _LONGEST_FORM = 3, 80, 600
_ELIDED = Plain("...")
_NEEDS_NO_QUOTES = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z/$][\w./-]*")
# These say which document a patch changes, and how.
_HEADING = ("apiVersion", "kind", "$patch")
# Talos reads the document, and drops these without a word.
_IGNORED = ("cluster.acceptedCAs", "cluster.apiServer.authorizationConfig")
# What to do about a setting that no document has taken over.
_INSTEAD = {
    "machine.install.extraKernelArgs": "set kernelArgs",
    "machine.install.extensions": "set extensions",
    "machine.kubelet.extraMounts": "add a UserVolumeConfig, which the kubelet sees under /var/mnt",
    "cluster.network.cni.urls": f"add a {v1_14.EXTERNAL_MANIFEST} for each URL",
    "cluster.discovery": f"patch the {v1_14.DISCOVERY} named default",
}


@dataclass(frozen=True, repr=False)
class Advisor:
    """Words the problem of one patch for one node."""

    patch: Patch
    node: Node
    is_secret: bool
    """Whether to leave every value of the patch out."""
    secrets: Collection[str] = ()

    def on_refusal(self, before: MachineConfig) -> Problem | None:
        """Returns the conflict, if one explains why talosctl refuses to put the patch on that config."""
        own = MachineConfig.parse(self.patch.text)
        main, added = _main(own), [each for each in own.documents if "$patch" not in each]
        for old, kind in lookup.excluded_by(added):
            if _has(_main(before), old) and not (before.of_kind(kind) or _deletes(main, old)):
                return self._use_main_document(f"it adds {kind}", old, _standing_beside(own, before))
        deleted = [each.get("kind") for each in own.documents if "$patch" in each]
        excluded = lookup.excluded_by([*before.without(*map(str, deleted)).documents, *added])
        # To delete a field that is there, and add its document, is how a patch changes the format.
        given = [each for each in excluded if _has(main, each[0])]
        if wrong := [(old, kind) for old, kind in given if not (_deletes(main, old) and _has(_main(before), old))]:
            return self._use_documents(main, wrong)
        misplaced = MachineConfig(added).of_kind(*v1_14.CONTROL_PLANE_KINDS)
        if misplaced and not self.node.is_control_plane:
            cause = f"it gives {self.node.name} a {misplaced[0]['kind']}, which Talos allows only on control planes"
            return Problem(self.patch.path, cause, "Move that document to controlPlane.configPatches")
        return None

    def if_ignored(self, earlier: Sequence[Patch], rendered: MachineConfig) -> Problem | None:
        """Returns a problem if Talos accepts the patch, but would not act on it because of its format."""
        own = MachineConfig.parse(self.patch.text)
        excluded = (each for each in lookup.excluded_by(rendered.documents) if each[0] in _IGNORED)
        if wrong := [(old, kind) for old, kind in excluded if _has(_main(own), old) and _has(_main(rendered), old)]:
            return self._use_documents(_main(own), wrong)
        deletions = [each for each in own.documents if "$patch" in each]
        for old, kind in lookup.excluded_by(deletions):
            was_added = any(MachineConfig.parse(each.text).of_kind(kind) for each in earlier)
            if _has(_main(rendered), old) and not was_added:
                return self._use_main_document(f"it deletes {kind}", old, own.of_kind(kind))
        return None

    def if_unknown(self, talos: str, config: MachineConfig) -> Problem | None:
        """Returns a problem if the patch gives the config a document that is too new, and has an older form."""
        own = MachineConfig.parse(self.patch.text)
        unknown = known_fields.unknown_to(talos, config)
        for name, first in unknown.items():
            if self._as_main_document(own.of_kind(lookup.split(name)[0])):
                form = self._as_main_document(own.of_kind(*(lookup.split(each)[0] for each in unknown)))
                cause = f"for {self.node.name}, Talos {talos} does not know {name}"
                return Problem(self.patch.path, cause, f"Write {form} instead, as the document needs Talos {first}")
        return None

    def _use_main_document(self, deed: str, old: str, found: list[Document]) -> Problem:
        cause = f"{deed}, but the config of {self.node.name} has {old} instead, and Talos takes only one of the two"
        form = self._as_main_document(found)
        return Problem(self.patch.path, cause, f"Write {form}" if form else f"Remove it, and patch {old}")

    def _as_main_document(self, found: list[Document]) -> str | None:
        main = translation.to_main_document(*found)
        return self._shown([main]) if main else None

    def _use_documents(self, main: Document, wrong: list[tuple[str, str]]) -> Problem:
        sections = list(dict.fromkeys(old for old, _ in wrong))
        outermost = [old for old in sections if not any(old.startswith(f"{each}.") for each in sections)]
        found, moved, left_over = translation.to_documents(main, outermost)
        kinds = list(dict.fromkeys([each["kind"] for each in found] or [kind for _, kind in wrong]))
        fields = messages.first_few([*moved, *left_over] or outermost, _MOST_NAMED)
        cause = f"it sets {fields}, but the config of {self.node.name} has {', '.join(kinds)} instead"
        is_shared = self.patch.level == ("talos",)
        apart = [each for each in found if is_shared and each["kind"] in v1_14.CONTROL_PLANE_KINDS]
        fixes = [f"Write {self._shown(here)}"] if (here := [each for each in found if each not in apart]) else []
        fixes += [f"In controlPlane.configPatches, write {self._shown(apart)}"] if apart else []
        fixes += [_without_a_place(path, main, dict(reversed(wrong))) for path in left_over[:_MOST_NAMED]]
        return Problem(self.patch.path, cause, ". ".join(fixes) or "Remove it")

    def _shown(self, found: list[Document]) -> str:
        safe = redact.redact_config(MachineConfig(found), self.secrets).documents

        def form(*, with_values: bool) -> str:
            def shortened(path: Path, value: Any) -> Any:
                is_short = len(str(value)) <= _LONGEST_VALUE and value != messages.REDACTED
                is_heading = path[-1] == "$patch" or (len(path) == 1 and path[0] in _HEADING)
                return value if is_heading or (with_values and is_short) else _ELIDED

            return " and ".join(f"`{_flow(documents.map_leaves(shortened, each))}`" for each in safe)

        text = form(with_values=not self.is_secret)
        text = text if len(text) <= _LONGEST_FORM else form(with_values=False)
        return text if len(text) <= _LONGEST_FORM else f"{text[:_LONGEST_FORM]} ...`"


def _main(config: MachineConfig) -> Document:
    return translation.to_main_document(*config.of_kind(None, "v1alpha1"))


def _has(main: Document, path: str) -> bool:
    return dig(main, *lookup.split(path)) is not None


def _deletes(main: Document, path: str) -> bool:
    keys = lookup.split(path)
    return any(dig(main, *keys[:length]) == DELETE for length in range(1, len(keys) + 1))


def _standing_beside(own: MachineConfig, before: MachineConfig) -> list[Document]:
    """Returns the patch's documents that conflict with fields of the config."""
    return [each for each in own.documents if any(_has(_main(before), old) for old, _ in lookup.excluded_by([each]))]


def _without_a_place(path: str, main: Document, kinds: dict[str, str]) -> str:
    if advice := next((text for old, text in _INSTEAD.items() if lookup.is_under(path, old)), None):
        return f"Instead of {path}, {advice}"
    if _deletes(main, path):
        places = lookup.places(lookup.split(path))[1:]
        kind = places[-1].kind if places else next(new for old, new in kinds.items() if lookup.is_under(path, old))
        return f"Instead of {path}, delete the {kind} or keys in it"
    return f"Remove {path}, for which no document has a place"


def _flow(value: Any) -> str:
    """Returns the value as YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_bare = _NEEDS_NO_QUOTES.fullmatch(value) or (isinstance(value, Plain) and re.fullmatch(r"[\w./+-]+", value))
    return value if is_bare else json.dumps(value, ensure_ascii=False)
