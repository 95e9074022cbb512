"""Process 1 of a lab: starts its parts, and ends when one of them does.

Usage, in new namespaces: python -m lab.supervisor STATE PROFILE [--tethered] [--no-cloud]
"""

import os
import shutil
import sys
import threading
from pathlib import Path

from lab import addresses, environment, internet, lock, proxy, socket_broker
from lab.children import Children
from lab.cloud import launch
from lab.errors import LabError
from lab.factory import server as factory
from lab.paths import PYTHON, REPOSITORY, State, installed


def start_servers(state: State) -> None:
    for server in (
        socket_broker.Server(state),
        factory.Server((addresses.FACTORY, 80), state.run),
        proxy.Server((addresses.PROXY, addresses.PROXY_PORT), addresses.PROXY_SOURCE, state.run),
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()


def start_world(state: State, children: Children) -> None:
    variables = {
        **environment.with_tools(os.environ),
        "PYTHONPATH": str(REPOSITORY),
        "OS_CLIENT_CONFIG_FILE": str(state.clouds_yaml),
        "OS_CLOUD": "watcher",
    }
    children.start([str(PYTHON), "-m", "lab.world", str(state.run)], state.run / "world.log", variables)
    children.wait_until((state.run / "world.ready").exists)


def end_with_standard_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def supervise(state: State, profile: str, *, cloud: bool) -> None:
    lock.hold(state)
    if state.run.exists():
        shutil.rmtree(state.run)
    state.pulumi_backend.mkdir(parents=True)
    state.journal.touch()
    internet.bring_up()
    start_servers(state)
    children = Children()
    if cloud:
        launch.from_seed(state, children, profile)
    else:
        # The world reads the databases, which then stay empty.
        shutil.copytree(installed("seed"), state.run / "cloud")
    start_world(state, children)
    state.ready.touch()
    children.watch()


if __name__ == "__main__":
    if "--tethered" in sys.argv:
        threading.Thread(target=end_with_standard_input, daemon=True).start()
    try:
        supervise(State(Path(sys.argv[1])), sys.argv[2], cloud="--no-cloud" not in sys.argv)
    except LabError as error:
        sys.exit(str(error))
