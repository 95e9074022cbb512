"""The configuration file of each service."""

import configparser
import json
from collections.abc import Mapping
from pathlib import Path

from lab.cloud.topology import KEYSTONE, REGION, SERVICES, ZONES, login
from lab.paths import installed
from lab.profiles.catalog import Profile

Sections = dict[str, dict[str, object]]

TRANSPORT = "fake:/"
ENTRY_POINTS = """\
[neutron.ml2.mechanism_drivers]
lab = lab.cloud.fakes.network:Mechanism

[octavia.api.drivers]
ovn = lab.cloud.fakes.ovn:Provider
"""


def database(name: str) -> str:
    # Relative, because Nova stores this URL in the seed.
    return f"sqlite:///{name}.db?timeout=60"


def _own_sections(folder: Path) -> dict[str, Sections]:
    etc = installed("cloud") / "etc"
    client: dict[str, object] = {"auth_type": "password", **login("service")}
    regional = {**client, "region_name": REGION, "valid_interfaces": "internal", "endpoint_type": "internal"}
    return {
        "keystone": {
            "identity": {"password_hash_rounds": 4},
            "token": {"expiration": 86400},
            "cache": {"enabled": True, "backend": "oslo_cache.dict"},
            "fernet_tokens": {"key_repository": folder / "keys/token"},
            "fernet_receipts": {"key_repository": folder / "keys/token"},
            "credential": {"key_repository": folder / "keys/credential"},
        },
        "placement": {"placement_database": {"connection": database("placement")}},
        "nova": {
            # A host audits its resources when it starts, and no one changes them behind Nova's back.
            "DEFAULT": {"compute_driver": "fake.LabHost", "my_ip": "127.0.0.1", "update_resources_interval": -1},
            "api_database": {"connection": database("nova_api")},
            "wsgi": {"api_paste_config": etc / "nova/api-paste.ini"},
            "service_user": {"send_service_user_token": True, **client},
            "notifications": {"notification_format": "unversioned"},
            "filter_scheduler": {"image_properties_default_architecture": "x86_64"},
            "vnc": {"enabled": False},
            "placement": regional,
            "neutron": regional,
            "cinder": {**client, "catalog_info": "block-storage::internalURL"},
        },
        "neutron": {
            "DEFAULT": {
                "core_plugin": "ml2",
                "service_plugins": "router",
                "api_paste_config": etc / "neutron/api-paste.ini",
                "dhcp_agent_notification": False,
                "router_auto_schedule": False,
            },
            "ml2": {
                "type_drivers": "flat,vxlan",
                "project_network_types": "vxlan",
                "mechanism_drivers": "lab",
                "extension_drivers": "port_security",
            },
            "ml2_type_vxlan": {"vni_ranges": "1:500"},
            "nova": regional,
            "placement": regional,
        },
        "glance": {
            "DEFAULT": {"enabled_backends": "local:file"},
            "paste_deploy": {
                "flavor": "keystone",
                "config_file": etc / "glance/glance-api-paste.ini",
            },
            "glance_store": {"default_backend": "local"},
            "local": {"filesystem_store_datadir": folder / "images"},
            "os_glance_staging_store": {"filesystem_store_datadir": folder / "staging"},
            "os_glance_tasks_store": {"filesystem_store_datadir": folder / "tasks"},
        },
        "cinder": {
            "DEFAULT": {
                "api_paste_config": etc / "cinder/api-paste.ini",
                "resource_query_filters_file": etc / "cinder/resource_filters.json",
                "enabled_backends": ",".join(ZONES),
                "glance_catalog_info": "image:glance:internalURL",
                "default_availability_zone": next(iter(ZONES)),
                "my_ip": "127.0.0.1",
            },
            "service_user": {"send_service_user_token": True, **client},
            "nova": {**regional, "interface": "internal"},
            **{
                zone: {
                    "volume_driver": "lab.cloud.fakes.volume.Driver",
                    "backend_availability_zone": zone,
                }
                for zone in ZONES
            },
        },
        "octavia": {
            "api_settings": {
                "enabled_provider_drivers": "amphora:Amphora,ovn:OVN",
                "default_provider_driver": "amphora",
            },
            "controller_worker": {"network_driver": "allowed_address_pairs_driver"},
            "certificates": {"cert_manager": "noop_cert_manager"},
            "service_auth": client,
            "neutron": {**client, "region_name": REGION, "valid_interfaces": "internal"},
        },
    }


def _common_sections(folder: Path, name: str) -> Sections:
    return {
        "DEFAULT": {
            "host": "lab",
            "state_path": folder,
            "transport_url": TRANSPORT,
            # The seed's heartbeats are old, which would mark every host as down at first.
            "service_down_time": 10**9,
            "report_interval": 3600,
        },
        # Of their own answers, where a mismatch would only be logged.
        "api": {"response_validation": "ignore"},
        "database": {"connection": database(name)},
        "oslo_concurrency": {"lock_path": folder / "locks"},
        "oslo_policy": {"policy_file": _policy_file(folder, name)},
        "keystone_authtoken": {
            "www_authenticate_uri": KEYSTONE.public_url,
            "auth_type": "password",
            "service_type": SERVICES[name].catalog_type,
            **login("service"),
        },
    }


def _register_drivers(folder: Path) -> None:
    """Neutron and Octavia load drivers by entry point only, and find these in their working folder."""
    distribution = folder / "lab_drivers-0.dist-info"
    distribution.mkdir()
    (distribution / "METADATA").write_text("Metadata-Version: 2.1\nName: lab-drivers\nVersion: 0\n")
    (distribution / "entry_points.txt").write_text(ENTRY_POINTS)


def _policy_file(folder: Path, service: str) -> Path:
    return folder / f"{service}-policy.yaml"


def write_policy(folder: Path, service: str, rules: Mapping[str, str]) -> None:
    """A running service reads it at its next request."""
    draft = folder / "policy.draft"
    draft.write_text(json.dumps(rules))
    draft.replace(_policy_file(folder, service))


def write(folder: Path, profile: Profile) -> None:
    for name, rules in profile.policies.items():
        write_policy(folder, name, rules)
    _register_drivers(folder)
    for name, sections in _own_sections(folder).items():
        # In oslo.config, [DEFAULT] is an ordinary section.
        ini = configparser.ConfigParser(interpolation=None, default_section="unused")
        ini.read_dict(_common_sections(folder, name))
        ini.read_dict(sections)
        ini.read_dict(profile.options.get(name, {}))
        with (folder / ("glance-api.conf" if name == "glance" else f"{name}.conf")).open("w") as file:
            ini.write(file)
