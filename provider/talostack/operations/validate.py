"""Reads the files together with the installed add-ons, and checks them without a cloud. Nothing here loads Pulumi."""

from pathlib import Path

from talostack.addons import api
from talostack.preflight import checks
from talostack.project.files import COMMAND_SECTIONS, Files
from talostack.spec.problems import Problem


def installed_addons() -> api.Installed:
    found = api.installed()
    taken = {name: f"takes the name '{name}', which is in use" for name in COMMAND_SECTIONS if name in found.addons}
    return api.Installed({name: each for name, each in found.addons.items() if name not in taken}, found.broken | taken)


def read_files(path: Path) -> Files:
    installed = installed_addons()
    return Files.read(path, list(installed.addons), list(installed.broken))


def section(files: Files, addon: str) -> api.Section:
    return api.Section(files.merged[addon], frozenset(path[1:] for path in files.secret if path[0] == addon))


def check_addon(files: Files, installed: api.Installed, name: str) -> list[str]:
    """Raises the errors in the add-on's section, and returns its warnings."""
    return files.refuse(_addon_problems(files, installed, name))


def _addon_problems(files: Files, installed: api.Installed, name: str) -> list[Problem]:
    if name not in installed.addons:
        return [Problem((name,), f"its add-on {installed.broken[name]}", "Repair or reinstall its package")]
    if not isinstance(files.merged[name], dict):
        return [Problem((name,), "it has the wrong type", "Give a mapping")]
    try:
        return list(installed.addons[name].validate(section(files, name), files.declaration.spec))
    except Exception as error:  # An add-on may raise anything.
        return [Problem((name,), f"its add-on fails: {type(error).__name__}: {error}", "Tell its author")]


def validate(files: Files) -> tuple[checks.Preflight, list[str]]:
    """Runs every check that needs no cloud. Raises the errors, and returns the rendering and the warnings."""
    result = checks.preflight(files.declaration, checks.contract_for(files.declaration.spec))
    installed = installed_addons()
    in_addons = (each for name in files.addons_in_use for each in _addon_problems(files, installed, name))
    warnings = files.refuse([*result.problems, *in_addons])
    _ = files.settings  # Reading the sections `state` and `cloud` validates them.
    return result, [*files.warnings, *warnings]
