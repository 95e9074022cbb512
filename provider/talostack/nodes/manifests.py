"""Updates the objects of changed manifests.

`talosctl upgrade-k8s` could, but it overwrites the objects of every manifest, and fails on one dead worker.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from talostack.clients.applier import Applier
from talostack.clients.kubernetes import KubernetesError
from talostack.clients.talos.api import SLOW, json_values
from talostack.errors import TalostackError
from talostack.machineconfig import manifests
from talostack.machineconfig.manifests import Source
from talostack.nodes.configure import read_machine
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet
from talostack.plan.manifests import UNKNOWN
from talostack.plan.stored import MANIFESTS, decode_digests, encode_digests

_FIRST = ("Namespace", "CustomResourceDefinition")
_FAULTY_FIELD = re.compile(r"(?:invalid: \[?|, )([\w.\[\]]+): (?:Invalid|Required|Unsupported|Forbidden|Duplicate)")
_FIXES = (
    "`kubectl apply --server-side --dry-run=server` tells why. Correct the manifest or take it out. If the field "
    "cannot change, delete the object. Then run the update again."
)


def record(session: Session, digests: Mapping[str, str]) -> None:
    def attempt() -> None:
        recorded = decode_digests(session.kubernetes.cluster_annotations().get(MANIFESTS))
        session.kubernetes.annotate_cluster(MANIFESTS, encode_digests({**recorded, **digests}))

    session.retry("the Kubernetes API", attempt)


def record_first(session: Session, target: Target) -> None:
    """Records the manifests at the bootstrap, so that every backup tells which ones its objects came from."""
    if MANIFESTS not in session.retry("the Kubernetes API", lambda: session.kubernetes.cluster_annotations()):
        record(session, manifests.digests([read_machine(session, target).config]))


def sync(session: Session, control_planes: Sequence[Target], due: Mapping[str, str]) -> None:
    configs = {target: read_machine(session, target).config for target in control_planes}
    running = {target: manifests.digests([config]) for target, config in configs.items()}
    objects: list[tuple[str, dict[str, Any]]] = []
    for key, digest in due.items():
        if not (target := next((each for each in configs if running[each].get(key) == digest), None)):
            raise TalostackError("No control plane has the changed manifests yet. Run `pulumi up` without --target.")
        source = manifests.sources(configs[target])[key]
        objects += [(source.field, each) for each in _objects(session, target, source)]
    # If this is cut short, even the old settings have to be applied again.
    record(session, dict.fromkeys(due, UNKNOWN))
    applier = Applier([session.kubernetes.url, *session.endpoints.more_kubernetes_urls], *session.kubernetes_login)
    session.log("updating the objects of the changed manifests")
    for field, each in sorted(objects, key=lambda pair: pair[1]["kind"] not in _FIRST):
        _apply(session, applier, field, each)
    record(session, due)


def _objects(session: Session, target: Target, source: Source) -> list[dict[str, Any]]:
    # Talos reads these only after its downloads, and keeps the old objects if the text is faulty.
    if source.contents is not None:
        return manifests.inline_objects(source)

    def attempt() -> list[dict[str, Any]]:
        listed = session.talos.call(target.address, "get", "manifests", "-o", "json", timeout=SLOW)
        found = [each["spec"] or [] for each in json_values(listed) if source.is_named(each["metadata"]["id"])]
        if source.downloaded and not found:
            raise NotYet("not loaded", "`talosctl logs controller-runtime` tells why. Correct the URL, or take it out.")
        return [item for each in found for item in each]

    return session.until(f"{target.name} to load {source.field}", attempt)


def _apply(session: Session, applier: Applier, field: str, desired: dict[str, Any]) -> None:
    what = f"the {desired['kind']} {desired['metadata']['name']} of {field}"

    def attempt() -> None:
        try:
            applier.apply(desired)
        except KubernetesError as error:
            # Its message may quote the object's values.
            answer = ", ".join([f"status {error.status}", *dict.fromkeys(_FAULTY_FIELD.findall(str(error)))])
            if error.status in (400, 422):
                raise TalostackError(f"Kubernetes refuses {what} ({answer}). {_FIXES}") from None
            raise NotYet(answer, _FIXES) from None

    session.until(f"Kubernetes to accept {what}", attempt)
