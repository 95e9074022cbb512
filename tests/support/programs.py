"""A user's own Python program, in whose folder an operator runs the `talostack` command."""

import contextlib
import json
import pprint
import re

from support.command import Folder

STACK = "dev"


class PythonProgram(Folder):
    """`spec` is what a cluster.yaml would hold. `rest` is Python that follows, and may use the variable `cluster`."""

    def __init__(self, lab, path, spec, rest="", **env):
        super().__init__(lab, path)
        # It keeps the lab's Pulumi login.
        self.env = {name: value for name, value in self.env.items() if not name.startswith("PULUMI_")} | env
        self.spec, self.rest = spec, rest
        (path / "Pulumi.yaml").write_text(f"name: {spec['name']}\nruntime: python\n")
        self.save()
        self.tool("pulumi", "stack", "init", STACK)

    def save(self):
        inputs = {re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", key): each for key, each in self.spec.items()}
        self.write(
            "import pulumi\nimport pulumi_talostack as talostack\n\n"
            f"cluster = talostack.TalosCluster({inputs.pop('name')!r}, **{pprint.pformat(inputs)})\n{self.rest}"
        )

    def write(self, code):
        (draft := self.path / ".draft").write_text(code)
        draft.replace(self.path / "__main__.py")

    @contextlib.contextmanager
    def editing(self):
        yield self.spec
        self.save()

    def up(self):
        """A plain `pulumi up`."""
        try:
            self.transcript.append(self.tool("pulumi", "up", "--yes", "--skip-preview", "--non-interactive"))
        finally:
            self.lab.settle()
        return self.transcript[-1]

    def assert_settled(self, *flags):
        self.tool("pulumi", "preview", "--expect-no-changes", "--non-interactive", *flags)

    def history(self):
        """The stack's updates, the newest first."""
        return json.loads(self.tool("pulumi", "stack", "history", "--json", "--page-size", "1000"))
