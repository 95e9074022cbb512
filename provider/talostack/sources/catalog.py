"""Checks that the Image Factory has what a pool asks for."""

from talostack.clients.factory import Factory
from talostack.clients.http import HttpError
from talostack.machineconfig.boot import Boot
from talostack.spec.cluster import ClusterSpec, pool_path
from talostack.spec.problems import Path, Problem, closest


def ask_factory(
    spec: ClusterSpec, boot: Boot, pool_name: str, *, needed: bool
) -> tuple[list[Problem], tuple[str, ...]]:
    """Returns the problems and the schematic's extensions. An unreachable factory is an error only if `needed`."""
    factory, pool = Factory(boot.factory), spec.pools[pool_name]
    extensions = boot.schematic.extensions if boot.schematic else ()

    def source(key: str, own: object) -> Path:
        return (*pool_path(pool_name), key) if own else ("talos", key)

    try:
        if boot.version not in factory.versions():
            path = (*pool_path(pool_name), "talosVersion") if pool.talos_version else ("talos", "version")
            return [Problem(path, f"the Image Factory has no Talos {boot.version}", f"See {factory.url}/versions")], ()
        if boot.schematic is None:
            if (listed := factory.extensions_in(boot.schematic_id)) is None:
                cause = f"{factory.url} does not know this schematic"
                return [Problem(source("schematic", pool.schematic), cause, "Make it there first")], ()
            return [], listed
        offered = factory.extensions(boot.version) if extensions else []
    except HttpError as error:
        cause, fix = f"it does not answer ({error})", "Check the URL, and the way to it from here"
        return [Problem(("talos", "imageFactory"), cause, fix, warning=not needed)], extensions
    found = []
    for name in (name for name in extensions if name not in offered):
        meant = closest(name.rpartition("/")[2], [each.rpartition("/")[2] for each in offered])
        fix = f"Did you mean '{meant}'?" if meant else f"See {factory.url}/version/{boot.version}/extensions/official"
        cause = f"Talos {boot.version} has no extension {name}"
        found.append(Problem(source("extensions", name in pool.extensions), cause, fix))
    return found, extensions
