"""Renders the configs with placeholders for what does not exist yet, to find all that talosctl or Nova would reject."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from talostack.clients.parallel import in_parallel
from talostack.clients.talos.rendering import Group, Renderer, groups_of
from talostack.clients.talos.talosctl import TalosError
from talostack.machineconfig import encryption, oidc, placeholders, redact
from talostack.machineconfig.checks import boot_failures, formats, incomplete, overrides, review, version_limits
from talostack.machineconfig.checks.flaws import Flaw
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.patches import Patch, read_patches, too_large
from talostack.machineconfig.settings import settings_patch, wiring_patch
from talostack.spec import checks, versions
from talostack.spec.cluster import pool_path
from talostack.spec.nodes import Node, NodeAddresses, with_floating_ip
from talostack.spec.oidc import OIDC
from talostack.spec.parse import Declaration
from talostack.spec.problems import Invalid, Path, Problem, overlaps

_PATCH_FIX = "Correct the patch; Talos's configuration reference lists the keys"
_IDENTITY: tuple[Path, ...] = (("name",), ("talos", "secretsBundle"))


class TrialRender:
    def __init__(self, renderer: Renderer, declaration: Declaration, nodes: Sequence[Node]) -> None:
        spec = declaration.spec
        self._renderer, self._declaration, self._nodes = renderer, declaration, nodes
        self._bundle = spec.talos.secrets_bundle or placeholders.bundle(datetime.now(UTC))
        self._network = placeholders.network(spec)
        self._exposed = {node.name for node in with_floating_ip(spec, list(nodes))}
        self._patches, self._unreadable = read_patches(spec)
        uncertain = (*declaration.unknown, *declaration.placeholders)
        self._has_every_patch = not (self._unreadable or any({"configPatches", "config"} & {*p} for p in uncertain))

    def run(self) -> tuple[dict[str, MachineConfig], list[Problem]]:
        problems = {problem.path: problem for problem in self._unreadable}
        groups = groups_of(self._nodes, self._patches)
        bases: dict[str, MachineConfig] = {}
        for group, (base, found) in zip(groups, in_parallel(self._try, groups), strict=True):
            bases |= {node.name: base for node in group.nodes if base}
            for problem in found:
                # A patch of the cluster's fails for every pool, so report it once.
                if problems.setdefault(problem.path, problem).warning:
                    problems[problem.path] = problem
        configs = {node.name: self._for_node(bases[node.name], node) for node in self._nodes if node.name in bases}
        return configs, list(problems.values())

    def _for_node(self, base: MachineConfig, node: Node) -> MachineConfig:
        address = node.machine.address if node.machine else placeholders.NODE_ADDRESS
        public = [placeholders.NODE_FLOATING_IP] if node.name in self._exposed else []
        return self._renderer.for_node(base, node, NodeAddresses(address, public))

    def _try(self, group: Group) -> tuple[MachineConfig | None, list[Problem]]:
        if problem := too_large(group.nodes[0], group.patches):
            return None, [problem]
        try:
            base = self._checked(group)
        except TalosError:
            return None, list(self._failing_patches(group))
        except Invalid as invalid:
            return None, self._declaration.reliable([replace(invalid.at(*group.patches[0].path), related=_IDENTITY)])
        harmful = (flaw.blame(group.nodes[0], group.patches) for flaw in self._flaws(group, base))
        problems = self._declaration.reliable(
            replace(problem, related=(checks.KUBERNETES_VERSION,))
            for problem in (*filter(None, self._in_other_format(group, base)), *harmful)
        )
        problems += [*self._oidc_problems(group, base), *self._too_large(group, base)]
        in_clear = (flaw.blame(group.nodes[0], group.patches) for flaw in encryption.etcd_in_clear(base))
        return base, [*problems, *(replace(each, warning=True) for each in in_clear)]

    def _in_other_format(self, group: Group, base: MachineConfig) -> Iterator[Problem | None]:
        """Checks the patches that talosctl has accepted."""
        spec, node = self._declaration.spec, group.nodes[0]
        for index, patch in enumerate(group.patches):
            if not patch.is_whole:
                yield self._advisor(patch, node).if_unknown(spec.talos_version(node.pool), base)
                if not review.is_adopted(spec, node):
                    yield self._advisor(patch, node).if_ignored(group.patches[:index], base)

    def _advisor(self, patch: Patch, node: Node) -> formats.Advisor:
        return formats.Advisor(patch, node, self._declaration.is_secret(patch.path), self._renderer.secrets)

    def _oidc_problems(self, group: Group, base: MachineConfig) -> list[Problem]:
        node, given = group.nodes[0], self._declaration.spec.kubernetes.oidc
        # A patch may agree with a value that this preview does not know.
        if not (given and node.is_control_plane) or overlaps(OIDC, self._declaration.placeholders):
            return []
        conflicts = (flaw.blame(node, group.patches) for flaw in oidc.conflicts(base, given))
        return [*oidc.unsupported(base, given), *conflicts]

    def _flaws(self, group: Group, base: MachineConfig) -> Iterator[Flaw]:
        spec, node, contract = self._declaration.spec, group.nodes[0], self._renderer.contract
        # A contract that is too new has a problem of its own, and would cause many of these.
        if versions.series(contract) <= versions.series(talos := spec.talos_version(node.pool)):
            yield from review.of_unknown_fields(base, talos)
            yield from version_limits.flaws(base, talos, in_container=node.pool.traits.in_container)
        adopted, is_own = review.is_adopted(spec, node), any(patch.is_whole for patch in group.patches)
        # Adoption takes the settings from one node, and writes patches for those that differ.
        settings = [] if adopted or is_own else settings_patch(spec, node, self._network, contract)
        yield from overrides.undone([*settings, *wiring_patch(spec, node, self._network, contract)], base)
        yield from encryption.flaws(base, spec, node.pool, contract, self._bundle)
        yield from incomplete.role_flaws(base)
        if not adopted:
            yield from review.of_settings(base, spec, node)
            yield from review.of_network(base, spec, group.nodes) if self._has_every_patch else ()

    def _checked(self, group: Group) -> MachineConfig:
        renderer, node = self._renderer, group.nodes[0]
        base = renderer.base(node, group.patches, self._bundle, self._network)
        if {} in base.documents:
            raise TalosError("it leaves an empty document")
        if node.is_control_plane and self._network.announces and not base.announces(self._network.api_vip):
            raise TalosError("it removes the API's shared address from its interface")
        for cause in boot_failures.causes(base):
            raise TalosError(cause)
        adopted = review.is_adopted(renderer.spec, node)
        if not (node.is_control_plane or adopted) and (field := boot_failures.denied_to_workers(base)):
            raise TalosError(f"a worker may not set {field} on its own Node; use the inputs labels and taints")
        # A cloud's image is installed already, and its config may name no disk.
        mode = "cloud" if adopted and node.pool.platform != "metal" else node.pool.traits.mode
        text = self._for_node(base, node).dump()
        renderer.talosctl.validate(text, renderer.secrets_with(self._bundle), mode)
        return base

    def _failing_patches(self, group: Group) -> Iterator[Problem]:
        """Finds the patches that fail, by adding them one at a time and leaving out each that does."""
        node, good = group.nodes[0], replace(group, patches=tuple(patch for patch in group.patches if patch.is_whole))
        try:
            base = self._checked(good)
        except TalosError as error:
            cause = f"talosctl rejects its config: {error}"
            whole = (replace(self._blame(each, node, str(error)), fix="Correct it") for each in good.patches)
            yield next(whole, Problem(pool_path(node.pool_name), cause, "Change that input"))
            return
        for patch in group.patches[len(good.patches) :]:
            trial = replace(good, patches=(*good.patches, patch))
            try:
                base, good = self._checked(trial), trial
            except TalosError as error:
                advisor, talos = self._advisor(patch, node), self._declaration.spec.talos_version(node.pool)
                too_new = advisor.if_unknown(talos, MachineConfig.parse(patch.text))
                yield too_new or advisor.on_refusal(base) or self._blame(patch, node, str(error))
        yield from self._too_large(good, base)

    def _blame(self, patch: Patch, node: Node, reason: str) -> Problem:
        talos = self._declaration.spec.talos_version(node.pool)
        for flaw in review.of_unknown_fields(MachineConfig.parse(patch.text), talos):
            return flaw.blame(node, [patch])
        if self._declaration.is_secret(patch.path):
            reason = redact.conceal(reason, patch.values)
        fix = "Delete only a document that an earlier patch adds" if patch.deletes_document else _PATCH_FIX
        return Problem(patch.path, f"it does not work for {node.name}: {reason}", fix)

    def _too_large(self, group: Group, base: MachineConfig) -> Iterator[Problem]:
        node = group.nodes[-1]
        size = placeholders.user_data_size(self._for_node(base, node))
        with_keys = self._declaration.spec.control_plane.expose_keys_in_user_data
        service, limit = node.pool.traits.user_data_limit or ("", size)
        if size <= limit or (node.is_control_plane and not with_keys):
            return
        largest = max(group.patches, key=lambda patch: patch.boot_size, default=None)
        path: Path = largest.path if largest and largest.boot_size > size / 4 else ("talos",)
        cause = f"the user data of {node.name} would be {size:,} bytes, and {service}'s limit is {limit:,}"
        fix = "Shrink it. Manifests do not count if they are in cluster.inlineManifests, which is sent after the boot"
        yield Problem(path, cause, fix)
