"""The manual's code blocks, and a reader who types them into a shell in the lab.

An address names the blocks under a heading, up to the next heading: `backup.md#restore`. `backup.md#restore:2` is the
second of them in one language. A page goes by its file name, and each README.md by its path from the root.
"""

import contextlib
import functools
import os
import pty
import re
import threading
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = {
    **{name: ROOT / name for name in ("README.md", "docs/README.md", "examples/README.md")},
    **{path.name: path for path in sorted((ROOT / "docs").rglob("*.md")) if path.stem != "README"},
}


@dataclass(frozen=True)
class Code:
    section: str
    language: str
    """Empty for code within a line."""
    number: int
    text: str

    def is_at(self, address):
        return address in (self.section, f"{self.section}:{self.number}")


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


@functools.cache
def code_of(page):
    found, counts, section = [], Counter(), page
    tokens = MarkdownIt().enable("table").parse(PAGES[page].read_text())
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            section = f"{page}#{anchor(tokens[index + 1].content)}"
        elif token.type in ("fence", "code_block"):
            language = token.info or "unnamed"
            counts[section, language] += 1
            found.append(Code(section, language, counts[section, language], token.content))
        found += [Code(section, "", 0, each.content) for each in token.children or () if each.type == "code_inline"]
    return found


def snippet(address, language="yaml", instead=None):
    """`instead` swaps the page's example values, such as a host's name, for the lab's."""
    page = address.partition("#")[0]
    text = "".join(code.text for code in code_of(page) if code.language == language and code.is_at(address))
    assert text, f"{address} has no {language} block"
    for example, value in (instead or {}).items():
        assert example in text, f"{address} no longer says {example}"
        text = text.replace(example, str(value))
    return text


def shell(address, instead=None):
    """The command line that runs the blocks, for `Lab.spawn` or for no lab at all. The first failure ends it."""
    return _bash(snippet(address, "sh", instead))


def _bash(script):
    return ["bash", "-e", "-o", "pipefail", "-c", script]


class Reader:
    """One shell session: what a block exports, and the folder that it changes to, hold for the next.

    Give `follow` and `shell` their address as a literal, which is how test_docs_commands.py sees that it is run.
    """

    def __init__(self, lab, folder, env=None, caller="default"):
        self.lab, self.folder, self.caller, self.transcript = lab, folder, caller, []
        # Pulumi's own question needs a whole terminal.
        self.env = {"PULUMI_SKIP_CONFIRMATIONS": "true", "TERM": "dumb"} | (env or {})

    def follow(self, address, instead=None, *, answers=(), status=0, timeout=900):
        """Returns all that was printed. `answers` are typed at a terminal, one for each question."""
        asked = []
        with _streams(answers, asked) as redirections:
            at_exit = r"""trap 'printf "\0end of the block\0"; env -0' EXIT"""
            script = "\n".join([f"exec {redirections}", at_exit, snippet(address, "sh", instead)])
            options = {"cwd": self.folder, "env": self.env, "caller": self.caller, "timeout": timeout}
            result = self.lab.run(_bash(script), check=False, **options)
        printed, _, variables = result.stdout.partition("\0end of the block\0")
        output = printed + result.stderr + b"".join(asked).decode(errors="replace")
        self.transcript.append(output)
        assert result.returncode == status, f"{address} ended with status {result.returncode}:\n{output}"
        left = dict(each.split("=", 1) for each in variables.split("\0") if each)
        self.env = dict.fromkeys(self.env) | left
        self.folder = Path(left["PWD"])
        self.lab.settle()
        return output


@contextlib.contextmanager
def _streams(answers, screen):
    """With answers, the input and the errors are a terminal, whose output is added to `screen`."""
    if not answers:
        yield "</dev/null 2>&1"
        return
    ours, its = pty.openpty()

    def watch():
        with contextlib.suppress(OSError):  # How a terminal says that its last writer has gone.
            screen.extend(iter(lambda: os.read(ours, 65536), b""))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        os.write(ours, "".join(f"{answer}\n" for answer in answers).encode())
        yield f"<{os.ttyname(its)} 2>{os.ttyname(its)}"
    finally:
        os.close(its)
        watcher.join(10)
        os.close(ours)
