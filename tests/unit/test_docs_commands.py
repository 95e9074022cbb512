"""Every command in the manual is run by a test.

A block is run if a test gives its address to support/manual.py, or if its lines all stand in such blocks. A command
within a line is run if one call in a test has its program, its verbs and its flags.
"""

import ast
import functools
import re
import shlex

import pytest
import typer

from support.manual import PAGES, ROOT, code_of
from talostack.cli.main import app

# By a block's address, or by a command's words.
NOT_RUN = {
    "README.md#try-it": "it starts the tests. One of them runs `make demo`.",
}
PROGRAMS = {"talostack", "pulumi", "talosctl", "kubectl", "openstack", "tofu", "helm", "pip", "npm", "go", "git", "age"}
LANGUAGES = {"sh", "yaml", "json", "python", "text"}
# The helpers of tests/support, and the words that they add to their arguments.
HELPERS = {
    **dict.fromkeys(["up", "resume", "up_until"], "pulumi up"),
    **dict.fromkeys(["preview", "assert_settled", "changes"], "pulumi preview"),
    "destroy": "pulumi destroy",
    **dict.fromkeys(["run", "data", "in_terminal", "started", "call"], "talostack"),
}
CODE = [code for page in PAGES for code in code_of(page)]
BLOCKS = [code for code in CODE if code.language == "sh"]


@functools.cache
def calls():
    """Each call or list in the tests, as the name that is called and the texts among its arguments."""
    found = []
    for file in (ROOT / "tests").rglob("*.py"):
        if file.stem not in ("test_docs_commands", "test_reader"):
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.Call | ast.List | ast.Tuple):
                    called = getattr(node, "func", None)
                    given = node.args if called else node.elts
                    texts = [each.value for each in given if isinstance(getattr(each, "value", None), str)]
                    found.append((getattr(called, "attr", getattr(called, "id", "")), texts))
    return found


@functools.cache
def followed():
    addresses = {texts[0] for name, texts in calls() if name in ("follow", "shell") and texts}
    return [block for block in BLOCKS if any(map(block.is_at, addresses))]


def lines_of(block):
    return {tuple(shlex.split(line, comments=True)) for line in block.text.replace("\\\n", " ").splitlines()} - {()}


@functools.cache
def commands_run():
    typed = [set(line) for block in followed() for line in lines_of(block)]
    called = [{*texts, *HELPERS.get(name, name).split()} for name, texts in calls() if texts or name in HELPERS]
    return [{word.partition("=")[0] for word in words} for words in (*typed, *called)]


def words_of(command):
    """Its program, verbs and flags, without what stands for a value. Empty if it is no command."""
    words = [word.strip("[]") for word in re.sub(r"^([A-Z_]+=\S+ )*", "", command).split()]
    kept = [word.partition("=")[0] for word in words if re.fullmatch(r"-{0,2}[a-z][a-z0-9-]*(=.*)?", word)]
    return kept if len(kept) > 1 and words[0] in PROGRAMS else []


def is_run(words):
    return any(set(words) <= command for command in commands_run())


def unrun():
    """Each with the keys that would excuse it."""
    typed = {line for block in followed() for line in lines_of(block)}
    found = {f"{b.section}:{b.number}": {b.section, f"{b.section}:{b.number}"} for b in BLOCKS if lines_of(b) - typed}
    for code in CODE:
        if not code.language and (words := words_of(code.text)) and not is_run(words):
            found[f"{code.section}: {code.text}"] = {" ".join(words)}
    return found


def subcommands(group, *above):
    for name, command in group.commands.items():
        yield from subcommands(command, *above, name) if hasattr(command, "commands") else [((*above, name), command)]


OURS = dict(subcommands(typer.main.get_command(app)))


def test_every_command_is_run_by_a_test():
    assert [where for where, keys in unrun().items() if keys.isdisjoint(NOT_RUN)] == []


def test_no_exception_is_left_over():
    assert NOT_RUN.keys() - set().union(*unrun().values()) == set()


def test_no_block_escapes_by_its_language():
    assert [(code.section, code.language) for code in CODE if code.language not in {"", *LANGUAGES}] == []


def test_a_command_that_no_test_runs_is_noticed():
    assert is_run(words_of("pulumi up --refresh"))
    assert not is_run(words_of("A=1 pulumi up --refresh --suppress-outputs NAME"))
    assert not is_run(words_of("kubectl converge"))


@pytest.mark.parametrize("words", OURS, ids=" ".join)
def test_each_of_our_commands_is_in_the_table_and_is_run(words):
    table = [code.text.split() for code in code_of("command.md") if code.section == "command.md#commands"]
    assert any(words[-1] in entry[:2] for entry in table)
    assert is_run(["talostack", *words])


def test_the_manual_names_every_flag_of_ours():
    named = {word for code in CODE for word in re.findall(r"-[\w-]+", code.text)}
    flags = [each for command in OURS.values() for each in command.params if each.param_type_name == "option"]
    assert {each.opts[0] for each in flags if named.isdisjoint([*each.opts, *each.secondary_opts])} == set()


def test_every_make_target_exists():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    named = {name for code in CODE for name in re.findall(r"^(?:\w+=\S+ )*make ([\w-]+)", code.text, re.MULTILINE)}
    assert named
    assert named <= set(targets)
