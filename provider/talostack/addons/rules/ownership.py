"""Whether an add-on would take the place of something that it did not make."""

import base64
from collections.abc import Iterator, Sequence

from talostack.addons.gitops import rules as gitops_rules
from talostack.addons.gitops.rules import Entry, Target
from talostack.addons.rules import objects
from talostack.addons.rules.objects import Manifest
from talostack.spec.documents import dig
from talostack.spec.problems import Path, Problem


def is_ours(live: Manifest) -> bool:
    """Between two add-ons the API server decides, as their holders conflict."""
    labels = dig(live, "metadata", "labels") or {}
    return bool(_holder(live)) or labels.get(objects.MANAGED_BY) == objects.TALOSTACK


def taken(field: Path, wanted: Manifest, live: Manifest | None) -> Iterator[Problem]:
    """A create would merge into it, and the add-on's removal delete it. `field` gives its name, unless it is empty."""
    if live and not is_ours(live):
        cause = f"the {wanted['kind']} {_spelled(wanted)} exists, and Talostack did not make it"
        yield Problem(field, cause, "Choose another name, or delete that object" if field else "Delete that object")


def other_default_classes(wanted: Manifest, classes: Sequence[Manifest]) -> Iterator[Problem]:
    """The newest default wins, so a new class would draw the claims of the user's own."""
    if not _is_default(wanted) or any(is_ours(each) and _is_default(each) for each in classes):
        return
    for each in filter(_is_default, classes):
        cause = f"the storage class {_spelled(each)} is the cluster's default"
        fix = f"Set this to false, or take the annotation {objects.DEFAULT_CLASS} off that class"
        yield Problem(("defaultClass",), cause, fix)


def argo_entry(target: Target, secrets: Sequence[Manifest]) -> Entry:
    """`secrets` are Argo CD's cluster Secrets.

    ApplicationSets name their Applications after the cluster, and on Argo CD's own cluster they delete those of a
    former name with all their objects. So there, an entry keeps the name that the cluster has.
    """
    for each in filter(is_ours, secrets):
        if _text(each, "server") == target.server == gitops_rules.IN_CLUSTER:
            metadata = each["metadata"]
            labels = metadata["labels"].keys() - {gitops_rules.SECRET_TYPE, objects.MANAGED_BY}
            selectable = bool(labels) or gitops_rules.FORCED in metadata.get("annotations", {})
            return Entry(metadata["name"], _text(each, "name"), selectable)
    return Entry.of(target)


def other_entries(target: Target, entry: Entry, holder: str, secrets: Sequence[Manifest]) -> Iterator[Problem]:
    """Of two entries with one address or one name, Argo CD uses either."""
    if any(_is_entry(each, entry, holder) for each in secrets):
        return
    for each in secrets:
        if _text(each, "server").rstrip("/") == target.server:
            cause = f"Argo CD has this cluster already, from the Secret {_spelled(each)}"
            yield Problem((), cause, "Do without this add-on, or delete that Secret if no ApplicationSet needs it")
        elif _text(each, "name") == entry.name:
            cause = f"Argo CD has another cluster named '{entry.name}', from the Secret {_spelled(each)}"
            yield Problem(("name",), cause, "Choose another name, or rename that cluster")


def _is_entry(secret: Manifest, entry: Entry, holder: str) -> bool:
    return _holder(secret) == holder or (is_ours(secret) and secret["metadata"]["name"] == entry.secret)


def _holder(live: Manifest) -> str | None:
    holder: str | None = dig(live, "metadata", "annotations", objects.HOLDER)
    return holder


def _is_default(storage_class: Manifest) -> bool:
    return bool(dig(storage_class, "metadata", "annotations", objects.DEFAULT_CLASS) == "true")


def _text(secret: Manifest, key: str) -> str:
    return base64.b64decode(dig(secret, "data", key) or "").decode(errors="replace")


def _spelled(manifest: Manifest) -> str:
    return "/".join(filter(None, (manifest["metadata"].get("namespace"), manifest["metadata"]["name"])))
