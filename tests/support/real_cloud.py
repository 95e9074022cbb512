"""The caller's own cloud, Pulumi and plugins, for `pytest --real-cloud`, and leaving a cloud as it was found."""

import contextlib
import os
import secrets
import shlex
import shutil
import sys
from pathlib import Path

import openstack
import yaml

from lab.install import cache
from lab.install.python import UV
from support.site import Site, start


class RealCloud(Site):
    slowness = 8
    # So that Pulumi records the servers that are being built, and gives its lock back.
    wind_down = 900

    def __init__(self, inputs, folder):
        self.inputs = yaml.safe_load(inputs.read_bytes())
        # The caller's own backend is never written to.
        self._variables = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PULUMI_BACKEND_URL": folder.as_uri(),
            "PULUMI_CONFIG_PASSPHRASE": "test",
        }

    def spawn(self, argv, *, cwd=None, env=None, caller="default"):
        assert caller == "default"
        return start(argv, cwd, self._variables | (env or {}))

    def openstack(self):
        return openstack.connect()


def openstack_client():
    """The `openstack` on PATH, or one from PyPI."""
    wanted = "python-openstackclient==10.5.0"

    def install(folder):
        cache.run(sys.executable, "-m", "venv", "--without-pip", folder)
        options = ["--quiet", "--system-certs", "--compile-bytecode", "--python", folder / "bin/python"]
        cache.run(UV, "pip", "install", *options, wanted)

    return Path(shutil.which("openstack") or cache.entry("openstack-client", [wanted], install) / "bin/openstack")


class Footprint:
    """One stack's resources in a project that others may use too. The stack's random name identifies them."""

    def __init__(self, site, stem):
        self.site, self.cloud, self.name = site, site.openstack(), f"{stem}-{secrets.token_hex(3)}"
        self._ids = set()

    def resources(self):
        network = self.cloud.network
        kinds = (network.networks, network.routers, network.ports, network.ips, network.security_groups)
        tag = f"talostack:stack={self.name}"
        found = [each for kind in (*kinds, self.cloud.compute.servers) for each in kind(tags=tag)]
        self._ids |= {tag.partition("=")[2] for each in found for tag in each.tags if tag.startswith("talostack:id=")}
        return found

    def servers(self):
        return {server.name: server.id for server in self.cloud.compute.servers(tags=f"talostack:stack={self.name}")}

    def images(self):
        """Those that its cluster uploaded, if `resources` has seen that cluster."""
        return [image for each in self._ids for image in self.cloud.image.images(tag=f"talostack:uploaded-by={each}")]

    @contextlib.contextmanager
    def removed_by(self, argv, folder, env=None):
        try:
            yield self
        finally:
            if self.resources():
                result = self.site.run(argv, cwd=folder, env=env, check=False)
                advice = f"{self.name} is still in the cloud. In {folder}, run `{shlex.join(argv)}`."
                assert not self.resources(), f"{result.stdout}{result.stderr}\n{advice}"
            for image in self.images():
                self.cloud.image.delete_image(image)
