"""Starts the services, one process each."""

import json
import os
import shutil
from collections.abc import Collection
from pathlib import Path

from lab.children import Children
from lab.cloud import certificates, config, credentials
from lab.cloud.topology import LOOPBACK, SERVER_CERTIFICATE, SERVICES
from lab.paths import REPOSITORY, State, installed
from lab.profiles import catalog

APPLICATION_CREDENTIAL = "application-credential.json"


def _spawn(folder: Path, children: Children, name: str, action: str) -> None:
    variables = {
        "PATH": os.defpath,
        "LANG": "C.UTF-8",
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "PYTHONPATH": str(REPOSITORY),
        f"OS_{name.upper()}_CONFIG_DIR": str(folder),
        "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
    }
    argv = [str(installed("cloud") / "bin/python"), "-m", "lab.cloud.services", name, action]
    children.start(argv, folder / f"{name}.log", variables, may_finish=action == "migrate")


def configure(folder: Path, authority_file: Path, profile: str = catalog.PLAIN) -> None:
    catalog.note(folder, profile)
    config.write(folder, catalog.PROFILES[profile])
    certificates.write(authority_file, folder / SERVER_CERTIFICATE)


def migrate(folder: Path, children: Children) -> None:
    for name in SERVICES:
        _spawn(folder, children, name, "migrate")
    children.wait_for_finishers()


def serve(folder: Path, children: Children, names: Collection[str]) -> None:
    for name in names:
        _spawn(folder, children, name, "serve")
    children.wait_until(lambda: all(SERVICES[name].is_listening() for name in names))


def from_seed(state: State, children: Children, profile: str) -> None:
    folder = state.run / "cloud"
    shutil.copytree(installed("seed"), folder)
    configure(folder, state.ca_certificate, profile)
    credentials.write(state, json.loads((folder / APPLICATION_CREDENTIAL).read_text()))
    serve(folder, children, SERVICES)
    if profile != catalog.PLAIN:
        from lab.profiles import setup  # Late, so that a plain start does not wait for openstacksdk.

        os.environ["no_proxy"] = LOOPBACK
        setup.apply(profile)
        if catalog.PROFILES[profile].credential_expires:
            credentials.write(state, setup.expiring_credential())
