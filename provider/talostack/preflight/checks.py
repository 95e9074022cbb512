"""Runs every check that needs no cloud. A preview and `talostack validate` share it."""

import os
from dataclasses import dataclass

from talostack.clients.talos.rendering import Renderer
from talostack.clients.talos.talosctl import Talosctl
from talostack.errors import TalostackError
from talostack.machineconfig.boot import DEFAULT_FACTORY, TAILSCALE, Boot, Schematic
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.patches import read_patches
from talostack.preflight.trial_render import TrialRender
from talostack.spec import addresses, checks, documents, introspection, versions
from talostack.spec.cluster import ClusterSpec, pool_path
from talostack.spec.model import Secret
from talostack.spec.nodes import NodeSet
from talostack.spec.parse import Declaration
from talostack.spec.problems import Invalid, Path, Problem

FACTORY_VARIABLE = "TALOSTACK_IMAGE_FACTORY"


@dataclass(frozen=True, repr=False)
class Preflight:
    problems: list[Problem]
    renderer: Renderer | None
    """None if there are errors, and no talosctl is available to find more."""
    configs: dict[str, MachineConfig]
    """Each node's config, with placeholders for secrets and addresses."""


def default_factory() -> str | None:
    factory = os.environ.get(FACTORY_VARIABLE, "").strip()
    try:
        return addresses.public_url(factory) if factory else None
    except Invalid as invalid:
        raise TalostackError(f"{FACTORY_VARIABLE}: {invalid.cause}. {invalid.fix}.") from None


def boots(spec: ClusterSpec) -> dict[str, Boot]:
    """Returns what each pool boots."""
    talos, found = spec.talos, {}
    factory = talos.image_factory or default_factory() or DEFAULT_FACTORY
    for name, pool in spec.pools.items():
        extensions = tuple(sorted({*talos.extensions, *pool.extensions, *([TAILSCALE] if spec.tailscale else [])}))
        described = Schematic(extensions, (*talos.kernel_args, *pool.kernel_args))
        named = pool.schematic or talos.schematic
        found[name] = Boot(
            version=spec.talos_version(pool),
            schematic_id=named or described.id,
            schematic=None if named else described,
            factory=factory,
            own_installer=spec.own_installer(pool),
            platform=pool.traits.platform(pool),
            architecture=pool.architecture,
            secure_boot=bool(pool.secure_boot),
        )
    return found


def contract_for(spec: ClusterSpec) -> str:
    """Returns the contract that a new cluster gets."""
    return spec.talos.config_contract or versions.default_contract(spec.talos_versions[0])


def preflight(declaration: Declaration, contract: str, nodes: NodeSet | None = None) -> Preflight:
    spec, problems = declaration.spec, checks.check(declaration)
    pins = ((*path, "talosVersion") for path in spec.pools_by_path())
    without_talosctl = Preflight(problems + read_patches(spec)[1], None, {})
    if not declaration.trusts(checks.TALOS_VERSION, *pins):
        return without_talosctl
    try:
        talosctl = Talosctl.suiting(spec.talos_versions[-1])
    except TalostackError:
        if _has_errors(without_talosctl.problems):
            return without_talosctl
        raise
    renderer = Renderer(talosctl, spec, contract, boots(spec), secret_values(declaration))
    named = [node for node in (nodes or NodeSet.declared(spec)).values() if len(node.name) <= checks.MAX_HOST_NAME]
    configs, found = TrialRender(renderer, declaration, named).run()
    # A config that talosctl rejects even without patches only repeats a problem that is already reported.
    repeated = [pool_path(name) for name in spec.pools] if _has_errors(problems) else []
    return Preflight(problems + [problem for problem in found if problem.path not in repeated], renderer, configs)


def _has_errors(problems: list[Problem]) -> bool:
    return any(not problem.warning for problem in problems)


def secret_values(declaration: Declaration) -> list[str]:
    """Returns the texts that the user marked secret, or that are always secret. A patch or a bundle gives its
    values."""
    found: list[str] = []

    def is_secret(path: Path) -> bool:
        # Items shift as blank ones are left out, so one secret item makes its whole list secret.
        whole = path[:-1] if isinstance(path[-1], int) else path
        return declaration.is_secret(whole) or introspection.marked(ClusterSpec, path, Secret)

    for path, value in documents.leaves(declaration.spec.model_dump(by_alias=True, warnings=False)):
        if value and path == ("talos", "secretsBundle"):
            found += documents.scalars(documents.load(value))
        elif value is not None and "configPatches" not in path and path[-1] != "config" and is_secret(path):
            found.append(documents.format_scalar(value))
    for patch in read_patches(declaration.spec)[0]:
        if declaration.is_secret(patch.path):
            found += patch.values
    if token := declaration.spec.join_token:
        found += token.worker_secrets.values()
    return found
