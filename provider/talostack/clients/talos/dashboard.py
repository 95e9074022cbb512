"""talosctl's dashboard, which takes the terminal over."""

import subprocess
from collections.abc import Sequence

from talostack.clients.secret_files import path_of, secret_descriptor
from talostack.clients.talos.api import Talos


def show(talos: Talos, addresses: Sequence[str]) -> int:
    with secret_descriptor(talos.talosconfig) as config:
        argv = [talos.talosctl.binary, "dashboard", "--talosconfig", path_of(config), "--nodes", ",".join(addresses)]
        with subprocess.Popen(argv, pass_fds=[config]) as process:
            try:
                return process.wait()
            finally:
                process.terminate()
