"""Someone else's machine in the lab: another Python, no root, and no sight of this checkout."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from lab import environment, isolation
from lab.paths import IMPORT_PATH, PYTHON, REPOSITORY, installed
from support.git_server import HOST
from support.site import Site

# In mounts of its own, where the checkout is empty and only its home can be written to.
# A Mac's shell allows 256 open files.
_AS_A_USER = f"""
mount --no-mtab -t tmpfs -o ro none {shlex.quote(str(REPOSITORY))} &&
mount --no-mtab --bind "$HOME" "$HOME" && mount --no-mtab -o remount,bind,ro / && cd "$PWD" && ulimit -Sn 256 &&
exec unshare --user --map-user=1000 --map-group=1000 -- "$@"
"""


class Runner(Site):
    def __init__(self, lab, home, python, **env):
        self.lab, self.home, self.journal, self.settle = lab, home, lab.journal, lab.settle
        theirs = Path(environment.for_caller(lab.state, "default")["PULUMI_HOME"], "plugins")
        shutil.copytree(theirs, home / ".pulumi/plugins", symlinks=True, ignore=shutil.ignore_patterns("*talostack*"))
        # Too long for a socket's path, wherever the home is.
        (temporary := home / ("tmp" * 30)).mkdir()
        (home / "hosts").write_text(f"127.0.0.1 localhost {HOST}\n")
        (home / "passwd").write_text(f"operator:x:1000:1000::{home}:/bin/sh\n")
        node = Path(shutil.which("node", path=environment.with_tools(os.environ)["PATH"]))
        path = [python.parent, installed("pulumi") / "bin", installed("cluster-tools") / "bin", node.parent, os.defpath]
        self.env = {
            "PATH": os.pathsep.join(map(str, path)),
            "USER": "operator",
            "HOME": str(home),
            "TMPDIR": str(temporary),
            "PULUMI_BACKEND_URL": home.as_uri(),
            **dict.fromkeys(["PULUMI_HOME", "PYTHONPATH", "VIRTUAL_ENV", "XDG_CACHE_HOME", "OS_CLOUD"]),
            **env,
        }

    def spawn(self, argv, *, cwd=None, env=None, caller="default"):
        files = {Path("/etc", name): self.home / name for name in ("hosts", "passwd")}
        argv = isolation.with_files(files, ["sh", "-c", _AS_A_USER, "sh", *map(str, argv)])
        return self.lab.spawn(argv, cwd=cwd or self.home, env=self.env | (env or {}), caller=caller)

    def openstack(self):
        return self.lab.openstack()


def published(folder, part):
    """The file that `make dist` builds for `wheel` or `npm`."""
    tool = [PYTHON, REPOSITORY / "tools/dist.py", folder, part]
    subprocess.run(tool, env=os.environ | {"PYTHONPATH": IMPORT_PATH}, check=True, stdout=sys.stderr)
    return next(folder.glob("*talostack*"))


def lend_node_modules(project):
    """What `npm install` would have fetched for a TypeScript project."""
    shutil.copytree(installed("node-modules") / "node_modules", project / "node_modules", symlinks=True)
