"""Reads a cluster or a WorkerPool from a stack's state, whichever program declared it."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from talostack import codec
from talostack.errors import BadInput, TalostackError
from talostack.machineconfig import keys
from talostack.nodes import tasks, waiting
from talostack.nodes.reporting import DECLARATION, SETTINGS_OUTPUT
from talostack.nodes.session import Session, accepted_access
from talostack.project.events import STEP
from talostack.project.state import Resource, Snapshot
from talostack.spec import bundle, documents, versions
from talostack.spec.bundle import KeyPair
from talostack.spec.children import Child, Verb
from talostack.spec.join_token import JoinToken
from talostack.spec.pools import SOURCES
from talostack.spec.problems import suggest
from talostack.spec.tokens import CLUSTER_TYPE

_UNFINISHED = "The cluster's first update has not ended. Run it again; `talostack doctor` tells what is in its way."
T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Deployed:
    component: Resource
    children: list[Resource]
    snapshot: Snapshot
    declaration: dict[str, Any] = field(default_factory=dict)
    """The inputs of its last update. Empty if an older release ran that update."""
    saved_settings: str | None = None

    @classmethod
    def find(cls, snapshot: Snapshot | None, name: str | None = None) -> "Deployed | None":
        """Returns the cluster of that name, or else the stack's only one. None if the stack has no cluster."""
        if not (found := {each.name: each for each in cls.every(snapshot, CLUSTER_TYPE)}):
            return None
        if name is None and len(found) > 1:
            raise BadInput(f"The stack has several clusters. Give --cluster, with one of: {', '.join(sorted(found))}.")
        if name is not None and name not in found:
            raise BadInput(f"--cluster: the stack has no cluster '{name}'. {suggest(name, found)}")
        return found[name or next(iter(found))]

    @classmethod
    def every(cls, snapshot: Snapshot | None, *types: str) -> list["Deployed"]:
        """Returns the stack's components of those types."""
        return [cls._of(each, snapshot) for each in snapshot.resources if each.type in types] if snapshot else []

    @classmethod
    def _of(cls, component: Resource, snapshot: Snapshot) -> "Deployed":
        outputs = dict(component.outputs)
        declaration, settings = json.loads(outputs.pop(DECLARATION, None) or "{}"), outputs.pop(SETTINGS_OUTPUT, None)
        return cls(replace(component, outputs=outputs), snapshot.below(component), snapshot, declaration, settings)

    @property
    def name(self) -> str:
        return self.component.name

    @property
    def cluster_name(self) -> str:
        """The input `name`, which defaults to the resource's name."""
        settings = next((each.outputs for each in self.children if each.name == Child.SETTINGS.of(self.name)), None)
        return str(documents.dig(settings, "input", "name") or self.name)

    @property
    def contract(self) -> str:
        return str(next(each.outputs["input"] for each in self.children if each.name == Child.CONTRACT.of(self.name)))

    @property
    def is_half_recovered(self) -> bool:
        if any(Child.BEFORE_RECOVERY.owner(each.name) for each in self.children):
            return True
        return bool(self.step(Verb.SECRETS) and self.identity.recovered and not self.step(Verb.END_RECOVERY))

    @property
    def is_protected(self) -> bool:
        return any(each.protected for each in self.children)

    @property
    def is_complete(self) -> bool:
        """Whether the first update has ended, so that the cluster has its outputs."""
        return bool(self.component.outputs.get("talosconfig") and self.step(Verb.KUBECONFIG))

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
        """Each node's source, as the provider of its child NAME-server shows."""
        providers = {each.name: each.type.partition(":")[0] for each in self.children}
        by_provider = {each.provider: each.name for each in SOURCES.values()}
        return {name: by_provider.get(providers.get(Child.SERVER.of(name), ""), "") for name in self.addresses}

    def steps(self, verb: str) -> list[Resource]:
        return [each for each in self.children if each.type == STEP and each.inputs.get("create") == verb]

    def step(self, verb: str) -> Resource | None:
        return next(iter(self.steps(verb)), None)

    def _printed(self, verb: str, kind: type[T]) -> list[T]:
        return [codec.decode(kind, step.outputs["stdout"]) for step in self.steps(verb)]

    @property
    def identity(self) -> tasks.Identity:
        """The id and the secrets bundle from the cluster's creation. The bundle has the first CAs."""
        for identity in self._printed(Verb.SECRETS, tasks.Identity):
            return identity
        raise TalostackError(_UNFINISHED)

    @property
    def rotated_cas(self) -> list[tasks.NewCa]:
        return sorted(self._printed(Verb.NEW_CA, tasks.NewCa), key=lambda each: each.generation)

    @property
    def rotated_keys(self) -> list[tasks.NewKey]:
        return self._printed(Verb.NEW_KEY, tasks.NewKey)

    @property
    def adoption(self) -> tasks.AdoptionMode | None:
        """The adoption's settings, or None if the cluster was not adopted."""
        step = self.step(Verb.RECORD_ADOPTION)
        return codec.decode(tasks.AdoptionMode, step.inputs["stdin"]) if step else None

    @property
    def outlives_destroy(self) -> bool:
        """Whether a destroy leaves the machines running.

        The claims decide, because an update that changed adoption.mayReset may have been interrupted.
        """
        claims = (each for each in self.children if each.type == STEP and each.inputs.get("delete") == Verb.RELEASE)
        return bool(self.adoption) and all(each.retained for each in claims)

    @property
    def is_adoption_locked(self) -> bool:
        """Whether adoption.locked forbids any change to a node."""
        return bool(self.adoption and self.adoption.locked)

    @property
    def generations(self) -> dict[str, int]:
        """The generation of each kind of CA and key that was in effect when the last rotation ended."""
        generations = self.identity.generations
        for verb in (Verb.ROTATE, Verb.ROTATE_KEYS):
            generations |= next((each.generations for each in self._printed(verb, tasks.Rotated)), {})
        return generations

    @property
    def secrets_bundle(self) -> str:
        """The secrets bundle with the CAs and keys of those generations."""
        reached = self.generations.items()
        current = {each.kind: each.pair for each in self.rotated_cas if (each.kind, each.generation) in reached}
        later = {each.kind: each.key for each in self.rotated_keys if (each.kind, each.generation) in reached}
        return keys.bundle_with(bundle.with_cas(self.identity.bundle, current), later)

    def session(self, log: waiting.Log = lambda _: None, settings: tasks.SessionSettings | None = None) -> Session:
        """Returns a session with a new certificate, so it works after the ones in the outputs have expired."""
        return Session(accepted_access(*self.access(settings)), log)

    def access(self, settings: tasks.SessionSettings | None = None) -> tuple[tasks.Access, list[KeyPair]]:
        """Returns the access to the cluster, and every Talos CA that may be in effect."""
        first = bundle.ca(self.identity.bundle, bundle.TALOS)
        later = [each.pair for each in self.rotated_cas if each.kind == bundle.TALOS]
        access = tasks.Access(self.name, bundle.ca(self.secrets_bundle, bundle.TALOS), settings or self._settings())
        every = [first, *later]
        # A CA that is newer than the current one belongs to a rotation that has not ended.
        return access, every[every.index(access.talos_ca) :]

    def _settings(self) -> tasks.SessionSettings:
        """Returns the addresses and limits of the last update. An older state has the addresses in its join token."""
        if self.saved_settings and self.is_complete:
            return codec.decode(tasks.SessionSettings, self.saved_settings)
        today, step = JoinToken.decode(self.outputs["joinToken"]), self.step(Verb.KUBECONFIG)
        assert step
        saved = codec.decode(tasks.Access, step.inputs["stdin"]).settings
        running = [node["talosVersion"] for node in self.outputs["nodes"].values() if node.get("talosVersion")]
        endpoints = replace(
            saved.endpoints,
            talos=today.endpoints,
            control_planes=today.control_planes,
            kubernetes_url=today.kubernetes_urls[0],
            more_kubernetes_urls=today.kubernetes_urls[1:],
            talos_version=max(running, key=versions.parse, default=saved.endpoints.talos_version),
        )
        return tasks.SessionSettings(endpoints, saved.limits)

    @property
    def cloud_provider(self) -> Resource | None:
        """The OpenStack provider that created the component's resources, if there is one."""
        used = {each.provider for each in self.children if each.type.startswith("openstack:")}
        return next((each for each in self.snapshot.resources if f"{each.urn}::{each.id}" in used), None)
