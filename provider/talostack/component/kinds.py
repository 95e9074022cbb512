"""What a component manages: a cluster that it built, a cluster that it adopted, or a pool of another's cluster."""

from dataclasses import replace
from functools import cached_property

from talostack import codec
from talostack.adoption.rules import lock
from talostack.component import outputs
from talostack.component.resolved import ResolvedCluster
from talostack.nodes import reporting, tasks
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan
from talostack.resources.saved_state import SavedState
from talostack.spec import bundle
from talostack.spec.addresses import https_url
from talostack.spec.bundle import TALOS, KeyPair
from talostack.spec.children import Child
from talostack.spec.cluster import ClusterSpec
from talostack.spec.join_token import JoinToken
from talostack.spec.worker_pool import TOKEN


class ManagedCluster(ResolvedCluster):
    bootstraps = True
    outputs = outputs.cluster_outputs

    @property
    def control_plane_addresses(self) -> list[str | None]:
        return [self.placement.addresses[name].primary for name in self.nodes.control_planes]

    @property
    def endpoints(self) -> list[str | None]:
        """Never the shared address: it needs etcd, so it is gone when it is needed most."""
        if self.spec.tailnet:
            return [self.spec.tailnet_name(name) for name in self.nodes.control_planes]
        return [*self.placement.endpoints, *self.placement.floating_ips.values()] or self.control_plane_addresses

    @property
    def kubernetes_urls(self) -> list[str]:
        spec, network = self.spec, self.placement.network
        if network is None:
            return []
        if spec.tailnet or not (spec.control_plane.traits.provides_endpoint or spec.control_plane.vip):
            # The DNS record of the user's own name may be created from this component's outputs. But an adopted
            # cluster's name is older than the component, and may be the only way in.
            is_older = self.adoption and self.declaration.trusts(("kubernetes", "endpoint"))
            urls = [
                spec.kubernetes.endpoint if is_older else None,
                *(https_url(each) for each in self.endpoints if each),
            ]
            return list(dict.fromkeys(filter(None, urls)))
        from_outside = self.placement.floating_ips or self.placement.endpoints
        return [https_url(network.api_public) if network.api_public and from_outside else network.inner_endpoint]

    def _with_credentials(self, settings: tasks.SessionSettings) -> tasks.Access:
        secrets = self.bundle or self.spec.talos.secrets_bundle or self._placeholder_bundle
        return tasks.Access(self.spec.name, bundle.ca(secrets, TALOS), settings, None, list(self.cas.also_trusted))

    @classmethod
    def saved_access(cls, spec: ClusterSpec, saved: SavedState, identity: tasks.Identity) -> tasks.Access | None:
        if text := saved.outputs_of(identity.cluster_id).get(reporting.SETTINGS_OUTPUT):
            settings = codec.decode(tasks.SessionSettings, text)
        elif step := saved.children.get(Child.KUBECONFIG.of(spec.name)):
            settings = codec.decode(tasks.Access, step.outputs["stdin"]).settings
        elif step := saved.children.get(Child.BOOTSTRAP.of(spec.name)):
            settings = codec.decode(tasks.SavedAccess, step.outputs["stdin"]).access.settings
        else:
            return None
        return tasks.Access(spec.name, bundle.ca(identity.bundle, TALOS), settings)


class AdoptedCluster(ManagedCluster):
    bootstraps = False

    @cached_property
    def adoption(self) -> lock.AdoptionSettings:
        given, paths = self.spec.adoption, {name: node.path for name, node in self.nodes.items() if node.machine}
        assert given
        resets = given.may_reset and not given.locked
        addresses = {name: each.primary for name, each in self.placement.addresses.items()}
        return lock.AdoptionSettings(self.id, given.locked, resets, given.from_talostack, paths, addresses)

    @property
    def bundle(self) -> str | None:
        """The supplied one at first, so that even the first preview compares the configs with the nodes'."""
        return super().bundle or self.spec.talos.secrets_bundle

    def probe_access(self) -> tasks.Access | None:
        is_known = self.declaration.trusts(("talos", "secretsBundle")) and all(self.control_plane_addresses)
        return self.any_access() if is_known else self.access()

    def advice_if_unreachable(self) -> str | None:
        fix = "Check talos.secretsBundle, the control planes' addresses and adoption.talosEndpoints."
        return None if self.declaration.unknown else f"{fix} An adopted cluster is never created again."

    def view(self, live: ObservedCluster) -> ObservedCluster:
        return lock.view(live, self.desired_nodes, self.adoption)

    def why_held(self, live: ObservedCluster | None) -> str | None:
        return lock.why_held(live, self.adoption) or super().why_held(live)

    def plan(self, live: ObservedCluster | None, held: str | None) -> Plan:
        plan = super().plan(live, held)
        if not live:
            return plan
        changing = {n: config for n, config in self.configs.items() if plan.nodes[n].diff or plan.nodes[n].joins}
        running = {name: seen.config for name, seen in live.machines.items()}
        plan = replace(plan, problems=(*plan.problems, *lock.new_flaws(self.spec, self.nodes, changing, running)))
        return lock.amend(plan, self.desired_nodes, live, self.adoption)


class WorkerPool(ResolvedCluster):
    """All that it knows of its cluster comes from the join token."""

    owns_control_plane = False
    outputs = outputs.pool_outputs

    @property
    def control_plane_addresses(self) -> list[str | None]:
        return list(_token(self.spec).control_planes)

    @property
    def endpoints(self) -> list[str | None]:
        return list(_token(self.spec).endpoints)

    @property
    def kubernetes_urls(self) -> list[str]:
        return _token(self.spec).kubernetes_urls

    def _with_credentials(self, settings: tasks.SessionSettings) -> tasks.Access:
        endpoints = replace(settings.endpoints, owner=self.id or "not created yet")
        return _token_access(self.spec, replace(settings, endpoints=endpoints))

    @classmethod
    def saved_access(cls, spec: ClusterSpec, saved: SavedState, identity: tasks.Identity) -> tasks.Access:
        token = _token(spec)
        url, *more = token.kubernetes_urls
        endpoints = tasks.Endpoints(token.endpoints, token.control_planes, url, spec.talos_versions[-1], more)
        return _token_access(spec, tasks.SessionSettings(endpoints))

    def probe_access(self) -> tasks.Access:
        return self.any_access()

    def advice_if_unreachable(self) -> str | None:
        """A pool stops: no node could join, and no version could be checked against the control plane's."""
        fix = "Check that joinToken is the cluster's latest. No node is changed."
        return None if TOKEN in self.declaration.unknown else fix


def _token(spec: ClusterSpec) -> JoinToken:
    assert spec.join_token
    return spec.join_token


def _token_access(spec: ClusterSpec, settings: tasks.SessionSettings) -> tasks.Access:
    token = _token(spec)
    client = KeyPair(token.client_certificate, token.client_key)
    return tasks.Access(spec.cluster_name, KeyPair(token.talos_ca, ""), settings, client)
