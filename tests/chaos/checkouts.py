"""One person's folder, with a declaration and a local state: for plain Pulumi, or for the `talostack` command."""

import copy
import json
import shutil
from pathlib import Path

import yaml

from chaos.desired import CLUSTER
from chaos.running import Running
from lab import environment
from support.command import WITHOUT_PULUMI

_UNNEEDED = shutil.ignore_patterns("history", "backups")
_OWN_BACKEND = ".talostack/state"


def home_in(lab, folder):
    """A PULUMI_HOME with the lab's plugins."""
    folder.mkdir(parents=True)
    (folder / "plugins").symlink_to(Path(environment.for_caller(lab.state, "default")["PULUMI_HOME"], "plugins"))
    return str(folder)


class Checkout:
    """A working copy. Its methods only start their commands, so that two checkouts can run at once."""

    def __init__(self, lab, folder, backend, env):
        self.lab, self.folder, self.backend, self.env = lab, folder, backend, env
        self.transcript = []

    @property
    def file(self):
        return self.folder / self.declaration

    def declare(self, spec):
        self.file.write_text(self.text(spec))

    def start(self, *argv, login=None):
        process = self.lab.spawn(argv, cwd=self.folder, env=self.env | ({"OS_CLOUD": login} if login else {}))
        title = f"{self.folder.parent.name}$ {f'OS_CLOUD={login} ' * bool(login)}{' '.join(argv)}"
        return Running(process, title, self.transcript)

    def copy(self, machine):
        """Returns a colleague's copy in that folder. Its runs go into the same transcript."""
        other = copy.copy(self)
        other.env = self.env | {"PULUMI_HOME": home_in(self.lab, machine / "home")}
        other.folder = shutil.copytree(self.folder, machine / "project", ignore=_UNNEEDED)
        return other

    def take_state(self, other):
        """Replaces this checkout's state with the other's, which has become the current one."""
        shutil.rmtree(self.backend / ".pulumi/stacks")
        shutil.copytree(other.backend / ".pulumi/stacks", self.backend / ".pulumi/stacks")

    def known_ids(self):
        (file,) = self.backend.glob(".pulumi/stacks/*/*.json")
        return {each.get("id") for each in json.loads(file.read_text())["checkpoint"]["latest"].get("resources", [])}


class Program(Checkout):
    declaration = "Pulumi.yaml"

    def __init__(self, stack, backend):
        super().__init__(stack.lab, stack.folder, backend, stack.env)
        self._stack, self._program = ("--stack", stack.name), yaml.safe_load(self.file.read_text())

    def text(self, spec):
        cluster = {"type": self._program["resources"][CLUSTER]["type"], "properties": spec}
        return yaml.safe_dump(self._program | {"resources": {CLUSTER: cluster}}, sort_keys=False)

    def copy(self, machine):
        other = super().copy(machine)
        other.backend = shutil.copytree(self.backend, machine / "backend", ignore=_UNNEEDED)
        other.env["PULUMI_BACKEND_URL"] = f"file://{other.backend}"
        return other

    def _pulumi(self, *arguments, refresh=False, login=None):
        return self.start(
            "pulumi", *arguments, *["--refresh"] * refresh, *self._stack, "--non-interactive", login=login
        )

    def plan(self, **options):
        return self._pulumi("preview", **options)

    def update(self, **options):
        return self._pulumi("up", "--yes", "--skip-preview", **options)

    def refresh(self, login):
        return self._pulumi("refresh", "--yes", "--skip-preview", login=login)

    def recover(self):
        return self.start("talostack", "recover", *self._stack)

    def is_settled(self):
        preview = self._pulumi("preview", "--expect-no-changes").wait()
        return preview.succeeded and "Outputs:" not in preview.output


class Command(Checkout):
    declaration = "cluster.yaml"

    def __init__(self, lab, folder):
        super().__init__(lab, folder, folder / _OWN_BACKEND, dict(WITHOUT_PULUMI))
        folder.mkdir(parents=True)
        (folder / "secrets.yaml").touch(0o600)
        (folder / "secrets.yaml").write_text("state: {passphrase: the team's own passphrase}")

    def text(self, spec):
        return yaml.safe_dump({"name": CLUSTER} | spec, sort_keys=False)

    def copy(self, machine):
        other = super().copy(machine)
        other.backend = other.folder / _OWN_BACKEND
        return other

    def _talostack(self, *arguments, refresh=True, login=None):
        return self.start("talostack", *arguments, *["--no-refresh"] * (not refresh), login=login)

    def plan(self, **options):
        return self._talostack("plan", **options)

    def update(self, **options):
        return self._talostack("converge", "--yes", **options)

    def recover(self):
        return self.start("talostack", "recover")

    def is_settled(self):
        plan = self.plan(refresh=False).wait()
        return plan.succeeded and "cluster: unchanged" in plan.output

    def watch(self):
        return self.start("talostack", "watch", "--yes", "--interval", "1s", "--listen", "127.0.0.1:0")
