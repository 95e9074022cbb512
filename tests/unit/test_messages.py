"""No message carries a terminal's escapes, or a URL's login or query."""

import asyncio
import types

import pulumi
import pytest
import typer
from typer.testing import CliRunner

from talostack.cli import printing
from talostack.cli.main import app
from talostack.clients import http
from talostack.errors import TalostackError
from talostack.machineconfig import diff
from talostack.plugin import provider
from talostack.spec import documents, tokens
from talostack.steps import __main__ as steps
from unit.declarations import SMALLEST, merged, patched, problems, run_preflight

TITLE, ESCAPED = "a\x1b]0;title\x07", r"a\x1b]0;title\x07"


@pytest.mark.parametrize(
    "change",
    [
        {"labels": {TITLE: "b"}},
        patched({"machine": {TITLE: "b"}}),
        {"talos": {"version": TITLE}},
        {"nodeOverrides": {TITLE: {"hold": True}}},
    ],
)
def test_validate_escapes_what_the_user_wrote(tmp_path, change):
    (tmp_path / "cluster.yaml").write_text(documents.dump([merged(SMALLEST, change)]))
    result = CliRunner().invoke(app, ["validate", str(tmp_path / "cluster.yaml")], color=True)
    assert (result.exit_code, "title" in result.stderr) == (2, True)
    assert result.stderr.replace("\n", "").isprintable()


def test_whatever_a_command_prints_is_escaped(monkeypatch):
    monkeypatch.setattr(printing, "show_table", lambda *_: typer.echo(TITLE))
    assert CliRunner().invoke(app, ["plugin", "list"], color=True).stdout == f"{ESCAPED}\n"


def test_a_table_in_a_terminal_has_its_own_colours_and_no_others(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    grid = printing.table(["state", "what"], [["ready", TITLE]])
    monkeypatch.setattr(printing, "show_table", lambda *_: printing.console().print(grid))
    shown = CliRunner().invoke(app, ["plugin", "list"], color=True).stdout
    assert ("\x1b[32mready" in shown, ESCAPED in shown) == (True, True)


@pytest.mark.parametrize("sign", ["\x1b", "\x9b", "\r", "\x08", "\x7f", "\0", "\u202e", "\u2028", "\udc80", "<{%"])
def test_an_error_carries_nothing_that_a_terminal_or_pulumi_would_obey(sign):
    assert sign not in str(TalostackError(f"a{sign}b"))


def test_an_error_keeps_its_lines_and_letters():
    assert str(TalostackError("Zoë:\r\n\t- 東京")) == "Zoë:\n\t- 東京"


def test_a_value_cannot_add_a_line_to_a_list_of_problems_or_a_diff():
    [problem] = problems({"talos": {"version": "1\nAll is well"}})
    [line] = diff.describe([diff.Change("a\nb", None, "\x9b")], ())
    assert (problem.isprintable(), line.isprintable()) == (True, True)


def test_a_step_escapes_what_it_says(capsys):
    steps.log(TITLE)
    assert capsys.readouterr().err == f"{ESCAPED}\n"


def test_whatever_the_provider_logs_is_escaped(monkeypatch):
    logged = []
    engine = types.SimpleNamespace(Log=lambda request: logged.append(request.message))

    async def build(*_):
        pulumi.log.warn(f"{TITLE} https://me:hunter2@a.example/b?c=d")
        return {}

    async def construct():
        provider.Provider("1").construct("prod", tokens.CLUSTER_TYPE, {})
        await asyncio.sleep(0)

    monkeypatch.setattr(pulumi.runtime.settings, "SETTINGS", types.SimpleNamespace(engine=engine))
    monkeypatch.setattr(provider, "_construct", build)
    monkeypatch.setattr(provider, "_THREADS", provider.ThreadPoolExecutor(1))
    asyncio.run(construct())
    assert logged == [f"{ESCAPED} https://REDACTED@a.example/b?REDACTED"]


URLS = {
    "GET https://a.example/b?sig=hunter2: 403": "GET https://a.example/b?REDACTED: 403",
    "'https://me:hunter2@a.example' is wrong": "'https://REDACTED@a.example' is wrong",
    "https://me:hun/t?er@2@a.example/b": "https://REDACTED@a.example/b",
    "https://hunter2@a.example:8443/b?hunter2": "https://REDACTED@a.example:8443/b?REDACTED",
    "(https://a.example/#token=hunter2).": "(https://a.example/#REDACTED).",
    "https://a.example/b?to=me@hunter2.example": "https://a.example/b?REDACTED",
    "'me:hunter2@proxy.example:3128' is wrong": "'REDACTED@proxy.example:3128' is wrong",
    "no answer with url: /b?sig=hunter2 (closed)": "no answer with url: /b?REDACTED (closed)",
}
HARMLESS = [
    "oci://a.example:5000/chart@sha256:abc",
    "a.example/kubelet:v1@sha256:abc",
    "ssh://git@a.example/b.git",
    "git@a.example:b.git",
    "Did you mean 'https://a.example'?",
    "https://a.example/docs#part",
    "s3://bucket/a.age?endpoint=https://s3.example&region=b",
]


@pytest.mark.parametrize(("words", "shown"), [*URLS.items(), *zip(HARMLESS, HARMLESS, strict=True)])
def test_an_error_hides_the_login_and_the_query_of_a_url_and_no_more(words, shown):
    assert str(TalostackError(words)) == shown


def test_a_failed_download_shows_no_query(web):
    with pytest.raises(http.HttpError, match=r"/image\?REDACTED: 404"):
        list(http.download(f"{web.url}/image?signature=hunter2"))


@pytest.mark.parametrize(
    "change",
    [
        {"talos": {"nameservers": ["https://a.example/dns?key=hunter2"]}},
        {"talos": {"installer": "me:hunter2@a.example/installer"}},
        patched({"cluster": {"externalCloudProvider": {"enabled": True, "manifests": ["https://a b/?k=hunter2"]}}}),
        patched({"machine": {"logging": {"destinations": [{"endpoint": "tcp://a.example:x/?k=hunter2"}]}}}),
    ],
)
def test_a_problem_quotes_no_login_or_query(change):
    found = "\n".join(map(str, run_preflight(change).problems))
    assert found
    assert "hunter2" not in found
