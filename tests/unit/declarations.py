"""The smallest declaration, and ways to bend it."""

from talostack.preflight import checks as preflight_checks
from talostack.spec import checks, documents
from talostack.spec.parse import parse

SMALLEST = {
    "name": "prod",
    "talos": {"version": "v1.12.6"},
    "kubernetes": {"version": "1.32.4"},
    "openstack": {"externalNetwork": "public", "allow": {"talos": ["198.51.100.0/24"]}},
    "controlPlane": {"count": 1, "flavor": "medium"},
}
CONTROL_PLANE, WORKER = "prod-controlplane-1", "prod-general-1"
WITH_WORKER = {"workers": {"general": {"flavor": "large"}}}
FIRST_PATCH = ("talos", "configPatches", 0)


def merged(base, change):
    if isinstance(base, dict) and isinstance(change, dict):
        return base | {key: merged(base.get(key), value) for key, value in change.items()}
    return change


def declare(*changes, **marks):
    """Each change is a mapping, as from a program, or YAML text, as from a file."""
    given = SMALLEST
    for change in changes:
        given = merged(given, documents.load(change)[0] if isinstance(change, str) else change)
    return parse(given, "resource", **marks)


def patched(*patches):
    return {"talos": {"configPatches": list(patches)}}


def problems(*changes, **marks):
    """Those that need no talosctl, as the user reads them."""
    return [str(problem) for problem in checks.check(declare(*changes, **marks))]


def run_preflight(*changes, **marks):
    declaration = declare(*changes, **marks)
    return preflight_checks.preflight(declaration, preflight_checks.contract_for(declaration.spec))


def configs(*changes):
    result = run_preflight(*changes)
    assert [str(problem) for problem in result.problems if not problem.warning] == []
    return result.configs


def at(config, path):
    """Reads the main document alone, so that a test also pins where the setting is."""
    return documents.dig(config.of_kind(None)[0], *path.split("."))
