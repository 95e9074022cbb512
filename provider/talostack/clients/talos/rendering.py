"""Renders machine configs with talosctl.

Nodes that differ only in name and address share one call, so the cost grows with the pools and not with the nodes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from talostack.clients.parallel import in_parallel
from talostack.clients.talos.talosctl import File, Talosctl, TalosError
from talostack.machineconfig import encryption, merging, mixing
from talostack.machineconfig.boot import Boot
from talostack.machineconfig.config import INSTALL_DEVICE, MachineConfig
from talostack.machineconfig.network import ClusterNetwork
from talostack.machineconfig.oidc import with_oidc
from talostack.machineconfig.patches import Patch, completed, patches_for, read_patches
from talostack.machineconfig.settings import settings_patch, wiring_patch
from talostack.spec import documents
from talostack.spec.bundle import with_one_key
from talostack.spec.cluster import ClusterSpec
from talostack.spec.nodes import Node, NodeAddresses
from talostack.spec.problems import Invalid


@dataclass(frozen=True, repr=False)
class Renderer:
    talosctl: Talosctl
    spec: ClusterSpec
    contract: str
    boots: Mapping[str, Boot]
    """By pool."""
    secrets: Sequence[str] = ()
    """The user's secret values, to keep out of messages."""

    def render(
        self, nodes: Sequence[Node], bundle: str, network: ClusterNetwork, addresses: Mapping[str, NodeAddresses]
    ) -> dict[str, MachineConfig]:
        groups = groups_of(nodes, read_patches(self.spec)[0])
        bases = in_parallel(lambda group: self.base(group.nodes[0], group.patches, bundle, network), groups)
        return {
            node.name: self.for_node(base, node, addresses[node.name])
            for group, base in zip(groups, bases, strict=True)
            for node in group.nodes
        }

    def base(self, node: Node, patches: Sequence[Patch], bundle: str, network: ClusterNetwork) -> MachineConfig:
        """Returns the config that the node shares with its group. Raises Invalid for another cluster's config."""
        spec, own = self.spec, patches[0] if patches and patches[0].is_whole else None
        texts = [patch.text for patch in patches if patch is not own]
        settings = settings_patch(spec, node, network, self.contract)
        if own is None and not node.other_format:
            ours = [documents.dump(each) for each in (settings, wiring_patch(spec, node, network, self.contract))]
            config = self._generate(node, bundle, network, merging.keeping_earlier_values([*ours, *texts]))
        else:
            generated = self._generate(node, bundle, network, [documents.dump(settings)])
            if own:
                config = completed(MachineConfig.parse(own.text), generated)
            else:
                config = mixing.mixed(generated, self._in_other_format(node, bundle, network), node.other_format)
            wiring = wiring_patch(spec, node, network, self.contract, config)
            _, *texts = merging.keeping_earlier_values([config.dump(), documents.dump(wiring), *texts])
            config = _parsed(self.talosctl.patch(config.dump(), texts, self.secrets_with(bundle)))
        if spec.kubernetes.oidc and node.is_control_plane:
            config = with_oidc(config, spec.kubernetes.oidc)
        if spec.adoption:
            config = config.with_older_key(bundle if node.is_control_plane else with_one_key(bundle))
        config = encryption.encrypted(config, spec, node.pool, self.contract, bundle)
        return config.without_repeated_exemptions().at_version(spec.kubernetes.version, pins=config.pinned_images)

    def _in_other_format(self, node: Node, bundle: str, network: ClusterNetwork) -> MachineConfig:
        other = replace(self, contract=mixing.other_contract(self.contract))
        settings = settings_patch(self.spec, node, network, other.contract)
        return other._generate(node, bundle, network, [documents.dump(settings)])

    def _generate(self, node: Node, bundle: str, network: ClusterNetwork, patches: Sequence[str]) -> MachineConfig:
        arguments: list[str | File] = ["gen", "config", self.spec.cluster_name, network.inner_endpoint]
        arguments += ["--output-types", node.role, "--output", "-"]
        arguments += ["--talos-version", self.contract, "--kubernetes-version", self.spec.kubernetes.version]
        arguments += ["--install-image", self.boots[node.pool_name].installer, "--install-disk", INSTALL_DEVICE]
        arguments += ["--with-docs=false", "--with-examples=false", "--with-secrets"]
        arguments += [File(with_one_key(bundle) if self.spec.adoption else bundle)]
        # The plain --config-patch would also be tried on the other role, whose keys differ.
        flag = "--config-patch-control-plane" if node.is_control_plane else "--config-patch-worker"
        for patch in patches:
            arguments += [flag, File(patch, "@")]
        text = self.talosctl.run(arguments, 120, self.secrets_with(bundle))
        token = self.spec.join_token
        # talosctl wants the keys of every CA. A WorkerPool gives it throwaway ones, of which no trace is left.
        return _parsed(text).with_worker_secrets(token.worker_secrets) if token else _parsed(text)

    def secrets_with(self, bundle: str) -> list[str]:
        return [*self.secrets, *documents.scalars(documents.load(bundle))]

    def for_node(self, base: MachineConfig, node: Node, addresses: NodeAddresses) -> MachineConfig:
        if self.spec.adoption and node.machine:
            # The certificates' names stay, as a new one would restart each API server.
            config = base.with_adopted_name(node.name)
        else:
            # A machine's declared address may be a NAT's, which Talos does not know to put in its certificates.
            every = [*addresses.public, addresses.primary if node.machine else None, self.spec.tailnet_name(node.name)]
            names = list(filter(None, every))
            config = base.with_hostname(node.name).with_talos_sans(names).with_api_server_sans(names)
        return node.pool.traits.personalise(config, node, addresses.primary or "")


def _parsed(text: str) -> MachineConfig:
    try:
        return MachineConfig.parse(text)
    except Invalid:
        cause = "talosctl writes broken YAML for a text of several lines that starts with a blank line or an indent"
        raise TalosError(cause) from None


@dataclass(frozen=True, repr=False)
class Group:
    nodes: tuple[Node, ...]
    patches: tuple[Patch, ...]


def groups_of(nodes: Sequence[Node], patches: list[Patch]) -> list[Group]:
    alike: dict[tuple[str, bool, str], list[Node]] = {}
    for node in nodes:
        patched = any(patch.level[-1] == node.name for patch in patches_for(node, patches))
        own = patched or node.override.labels or node.override.taints or node.other_format != node.pool.other_format
        alike.setdefault((node.pool_name, node.is_spare, node.name if own else ""), []).append(node)
    return [Group(tuple(group), patches_for(group[0], patches)) for group in alike.values()]
