"""Which file `kubeconfig` and `talosconfig` print for their options."""

import contextlib
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from talostack.certificates import commands
from talostack.cli import options
from talostack.cli.main import app


@pytest.mark.parametrize("kind", ["kubeconfig", "talosconfig"])
@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ([], "stored"),
        (["-"], "stored"),
        (["--read-only"], "reader 8:00:00 True"),
        (["--ttl", "1h"], "admin 1:00:00 False"),
        (["--user", "kim"], "kim 8:00:00 False"),
    ],
)
def test_any_of_three_options_issues_a_new_certificate(monkeypatch, kind, arguments, printed):
    project, admitted = SimpleNamespace(deployed=lambda: SimpleNamespace(outputs={kind: "stored"})), []
    monkeypatch.setattr(options, "opened", lambda *_: contextlib.nullcontext(project))
    monkeypatch.setattr(commands, kind, lambda _, user, lifetime, read_only: f"{user} {lifetime} {read_only}")
    monkeypatch.setattr(commands, "admit_readers", admitted.append)
    assert CliRunner().invoke(app, [kind, *arguments], catch_exceptions=False).stdout == printed
    assert bool(admitted) == (kind == "kubeconfig" and "--read-only" in arguments)
