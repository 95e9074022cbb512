"""Copies of the provider that each lack one guard, to show that the campaign would notice."""

import ast
import shutil
from pathlib import Path

import talostack

# The functions whose bodies go, and what they then return.
GUARDS = {
    "quorum-check": {("plan/safety.py", "why_not_stop"): None, ("plan/safety.py", "why_not_remove"): None},
    "drain": {("nodes/drain.py", "drain"): None},
    "bootstrap-guard": {("nodes/bootstrap.py", "all_blank"): True},
}


def provider_without(guard, folder):
    """Returns the variables with which Pulumi runs the copy."""
    copy = shutil.copytree(Path(talostack.__file__).parent, folder / guard / "talostack")
    for (module, name), result in GUARDS[guard].items():
        tree = ast.parse((copy / module).read_text())
        (function,) = (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef) and each.name == name)
        function.body = [ast.Return(ast.Constant(result))]
        (copy / module).write_text(ast.unparse(tree))
    return {"PYTHONPATH": str(folder / guard)}
