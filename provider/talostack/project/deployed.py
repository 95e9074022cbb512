"""A cluster as a stack's state has it, whichever program made it."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from talostack.backup.steps import recovery
from talostack.errors import BadInput, TalostackError
from talostack.nodes import tasks, waiting
from talostack.nodes.reporting import DECLARATION, WAY_IN
from talostack.nodes.session import Session, accepted_access
from talostack.project.events import STEP
from talostack.project.state import Resource, Snapshot
from talostack.spec import bundle, documents, versions
from talostack.spec.bundle import KeyPair
from talostack.spec.join_token import JoinToken
from talostack.spec.pools import METAL, OPENSTACK, PODS
from talostack.spec.problems import suggest
from talostack.spec.tokens import CLUSTER_TYPE

_UNFINISHED = "The cluster's first update has not ended. Run it again; `talostack doctor` tells what is in its way."


@dataclass(frozen=True, repr=False)
class Deployed:
    component: Resource
    children: list[Resource]
    snapshot: Snapshot
    declaration: dict[str, Any] = field(default_factory=dict)
    """The inputs of its last update. Empty if an older release made that."""
    saved_terms: str | None = None

    @classmethod
    def find(cls, snapshot: Snapshot | None, name: str | None = None) -> "Deployed | None":
        found = {each.name: each for each in snapshot.resources if each.type == CLUSTER_TYPE} if snapshot else {}
        if not snapshot or not found:
            return None
        if name is None and len(found) > 1:
            raise BadInput(f"The stack has several clusters. Give --cluster, with one of: {', '.join(sorted(found))}.")
        if name is not None and name not in found:
            raise BadInput(f"--cluster: the stack has no cluster '{name}'. {suggest(name, found)}")
        component = found[name or next(iter(found))]
        outputs = dict(component.outputs)
        declaration, saved_terms = json.loads(outputs.pop(DECLARATION, None) or "{}"), outputs.pop(WAY_IN, None)
        return cls(replace(component, outputs=outputs), snapshot.below(component), snapshot, declaration, saved_terms)

    @classmethod
    def every(cls, snapshot: Snapshot | None, *types: str) -> list["Deployed"]:
        """Those components with their children, but without the declaration and the way in that `find` reads."""
        if snapshot is None:
            return []
        return [cls(each, snapshot.below(each), snapshot) for each in snapshot.resources if each.type in types]

    @property
    def name(self) -> str:
        return self.component.name

    @property
    def cluster_name(self) -> str:
        """The input `name`, which by default is the resource's."""
        settings = next((each.outputs for each in self.children if each.name == f"{self.name}-settings"), None)
        return str(documents.dig(settings, "input", "name") or self.name)

    @property
    def is_half_recovered(self) -> bool:
        if any(each.name.endswith(recovery.SET_ASIDE) for each in self.children):
            return True
        return bool(self.step("secrets") and self.identity.recovered and not self.step(recovery.ENDED))

    @property
    def is_protected(self) -> bool:
        return any(each.protected for each in self.children)

    @property
    def is_complete(self) -> bool:
        return bool(self.component.outputs.get("talosconfig") and self.step("kubeconfig"))

    @property
    def outputs(self) -> dict[str, Any]:
        if not self.is_complete:
            raise TalostackError(_UNFINISHED)
        return self.component.outputs

    @property
    def addresses(self) -> dict[str, str]:
        return {name: node["address"] for name, node in sorted(self.outputs["nodes"].items())}

    @property
    def sources(self) -> dict[str, str]:
        """Where each node's machine comes from. Only OpenStack's and pods have a child NAME-server."""
        kinds = {each.name: each.type for each in self.children}

        def source(server: str | None) -> str:
            return METAL if server is None else OPENSTACK if server.startswith("openstack:") else PODS

        return {name: source(kinds.get(f"{name}-server")) for name in self.addresses}

    def steps(self, verb: str) -> list[Resource]:
        return [each for each in self.children if each.type == STEP and each.inputs.get("create") == verb]

    def step(self, verb: str) -> Resource | None:
        return next(iter(self.steps(verb)), None)

    def _printed(self, verb: str, kind: type[tasks.T]) -> list[tasks.T]:
        return [tasks.decode(kind, step.outputs["stdout"]) for step in self.steps(verb)]

    @property
    def identity(self) -> tasks.Identity:
        """Its bundle has the CAs of the first day."""
        for identity in self._printed("secrets", tasks.Identity):
            return identity
        raise TalostackError(_UNFINISHED)

    @property
    def rotated_cas(self) -> list[tasks.Authority]:
        return sorted(self._printed("authority", tasks.Authority), key=lambda each: each.generation)

    @property
    def adoption(self) -> tasks.AdoptionMode | None:
        """None unless the cluster was adopted."""
        step = self.step(tasks.NOTE_ADOPTION)
        return tasks.decode(tasks.AdoptionMode, step.inputs["stdin"]) if step else None

    @property
    def outlives_destroy(self) -> bool:
        """The claims tell, since a run that changed adoption.mayReset may have been cut short."""
        claims = (each for each in self.children if each.type == STEP and each.inputs.get("delete") == "release")
        return bool(self.adoption) and all(each.retained for each in claims)

    def refuse_while_locked(self) -> None:
        """Before a command changes a node."""
        if self.adoption and self.adoption.locked:
            raise BadInput("The adoption is locked, so no node is changed. Set adoption.locked to false, and converge.")

    @property
    def generations(self) -> dict[str, int]:
        """Of the CAs that were in effect when the last rotation ended, by kind."""
        noted = (each.generations for each in self._printed("rotate", tasks.Rotated))
        return next(noted, self.identity.generations)

    @property
    def secrets_bundle(self) -> str:
        """With the CAs of those generations."""
        reached = self.generations.items()
        current = {each.kind: each.pair for each in self.rotated_cas if (each.kind, each.generation) in reached}
        return bundle.with_authorities(self.identity.bundle, current)

    def session(self, log: waiting.Say = lambda _: None, terms: tasks.Terms | None = None) -> Session:
        """It mints its own certificate, so it works after those in the outputs have expired."""
        return Session(accepted_access(*self.access(terms)), log)

    def access(self, terms: tasks.Terms | None = None) -> tuple[tasks.Access, list[KeyPair]]:
        """With the Talos CAs that may be in effect."""
        first = bundle.authority(self.identity.bundle, bundle.TALOS)
        later = [each.pair for each in self.rotated_cas if each.kind == bundle.TALOS]
        access = tasks.Access(self.name, bundle.authority(self.secrets_bundle, bundle.TALOS), terms or self._terms())
        every = [first, *later]
        # Any that is newer belongs to a rotation that has not ended.
        return access, every[every.index(access.talos_ca) :]

    def _terms(self) -> tasks.Terms:
        """Those of the last update. A state that lacks them has its addresses in the join token."""
        if self.saved_terms and self.is_complete:
            return tasks.decode(tasks.Terms, self.saved_terms)
        today, step = JoinToken.decode(self.outputs["joinToken"]), self.step("kubeconfig")
        assert step
        saved = tasks.decode(tasks.Access, step.inputs["stdin"]).terms
        running = [node["talosVersion"] for node in self.outputs["nodes"].values() if node.get("talosVersion")]
        return replace(
            saved,
            endpoints=today.endpoints,
            control_planes=today.control_planes,
            kubernetes_url=today.kubernetes_urls[0],
            more_kubernetes_urls=today.kubernetes_urls[1:],
            talos=max(running, key=versions.parse, default=saved.talos),
            leaving=[],
            held=None,
        )

    @property
    def cloud_provider(self) -> Resource | None:
        """The OpenStack provider that made its resources, if any did."""
        used = {each.provider for each in self.children if each.type.startswith("openstack:")}
        return next((each for each in self.snapshot.resources if f"{each.urn}::{each.id}" in used), None)
