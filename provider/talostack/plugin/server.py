"""The provider process. Every preview waits for its start and for its end."""

import gc
import importlib.metadata
import os
import sys
import threading
import time

from talostack.clients import install


def _exit_with_parent(parent: int) -> None:
    """Exits when Pulumi does. A killed CLI leaves its plugins running, and a hook would go on draining nodes."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main() -> None:
    # The imports make many objects and free none, so collecting among them gains nothing.
    gc.disable()
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    # Finds talosctl on another core during the imports. The result is cached.
    threading.Thread(target=next, args=(install.installed_talosctls(), None), daemon=True).start()
    import pulumi.provider.server

    from talostack.plugin.provider import Provider
    from talostack.plugin.servicer import Servicer

    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    # The SDK's main has no parameter for the service.
    pulumi.provider.server.ProviderServicer = Servicer  # type: ignore[misc]
    pulumi.provider.main(Provider(importlib.metadata.version("pulumi-talostack")), sys.argv[1:])
    gc.freeze()  # Otherwise Python searches all of the run's objects for garbage, just before it ends.
