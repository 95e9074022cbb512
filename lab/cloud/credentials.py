"""clouds.yaml and the openrc files."""

import shlex
from collections.abc import Mapping
from pathlib import Path

import yaml

from lab.cloud.topology import GUESTS, KEYSTONE, REGION, login
from lab.paths import State


def write(state: State, application_credential: Mapping[str, str]) -> None:
    public = {"region_name": REGION, "cacert": str(state.ca_certificate)}
    by_credential = {"auth_url": KEYSTONE.public_url, **application_credential}
    credential_type = {"auth_type": "v3applicationcredential"}
    clouds = {
        "demo": {"auth": by_credential, **credential_type, **public},
        **{user: {"auth": login(user, KEYSTONE.public_url), **public} for user in ("tight", "admin", *GUESTS)},
        "watcher": {"auth": login("admin"), "region_name": REGION, "interface": "internal"},
    }
    state.clouds_yaml.write_text(yaml.safe_dump({"clouds": clouds}))
    _write_openrc(state.password_openrc, {**login("demo", KEYSTONE.public_url), **public})
    _write_openrc(state.application_credential_openrc, {**by_credential, **credential_type, **public})


def _write_openrc(path: Path, settings: Mapping[str, str]) -> None:
    exports = [f"export OS_{name.upper()}={shlex.quote(value)}" for name, value in settings.items()]
    path.write_text("\n".join(["unset OS_CLOUD OS_CLIENT_CONFIG_FILE", *exports, ""]))
