"""Each profile, as data. The options are the lab's way to the same behaviour, not those clouds' own files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lab.cloud.topology import BALANCER_ROLE, REGION, ZONES, login
from lab.rate_limits import RateLimit

PLAIN = "plain"
DUAL_STACK = "dual-stack"
_NOTE = "profile"


@dataclass(frozen=True)
class Profile:
    options: Mapping[str, Mapping[str, Mapping[str, object]]] = field(default_factory=dict)
    """By service and section."""
    policies: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    rate_limits: Mapping[str, RateLimit] = field(default_factory=dict)
    confirms_resizes_at_once: bool = False
    """Nova itself looks only once a minute, so a caller would nearly always be first."""
    secures_new_networks: bool = True
    credential_expires: bool = False


_OWN_ROLE = f"role:{BALANCER_ROLE} and project_id:%(project_id)s"
OCTAVIA_BEHIND_ITS_ROLE = {"load-balancer:member_and_owner": _OWN_ROLE, "load-balancer:observer_and_owner": _OWN_ROLE}
_PAGE = 2


def _rate_limits(*, tells_when: bool) -> dict[str, RateLimit]:
    each_second = dict.fromkeys(("nova", "neutron", "glance", "cinder"), RateLimit(20, 1, tells_when))
    return {**each_second, "keystone": RateLimit(60, 60, tells_when)}


PROFILES = {
    PLAIN: Profile(),
    DUAL_STACK: Profile(),
    # It does not publish whether it sends Retry-After, so this is the harder case.
    "ovhcloud": Profile(rate_limits=_rate_limits(tells_when=False)),
    "infomaniak": Profile(
        options={
            "nova": {"quota": {"instances": 10, "cores": 20}},
            "neutron": {"quotas": {"quota_port": 20, "quota_security_group": 10, "quota_security_group_rule": 100}},
        }
    ),
    "scs": Profile(
        options={
            "cinder": {
                "DEFAULT": {"default_availability_zone": "nova"},
                **{backend: {"backend_availability_zone": "nova"} for backend in ZONES},
            }
        },
        policies={"octavia": OCTAVIA_BEHIND_ITS_ROLE},
    ),
    "jetstream2": Profile(options={"neutron": {"quotas": {"quota_router": 1}}}, credential_expires=True),
    "pouta": Profile(
        options={
            "nova": {
                "DEFAULT": {"resize_confirm_window": 3 * 86400},
                "quota": {"instances": 8, "cores": 8, "ram": 32 * 1024},
            },
            "neutron": {"quotas": {"quota_floatingip": 2}},
        }
    ),
    "selectel": Profile(
        options={"nova": {"DEFAULT": {"resize_confirm_window": 10}}},
        confirms_resizes_at_once=True,
        secures_new_networks=False,
    ),
    "strict": Profile(
        options={
            "keystone": {"token": {"expiration": 180}},
            "nova": {
                "DEFAULT": {"reclaim_instance_interval": 3600, "resize_confirm_window": 1},
                "api": {"max_limit": _PAGE},
                "quota": {"driver": "nova.quota.UnifiedLimitsDriver"},
                "oslo_limit": {
                    "auth_type": "password",
                    **login("service"),
                    "valid_interfaces": "internal",
                    "endpoint_service_type": "compute",
                    "endpoint_region_name": REGION,
                },
            },
            "neutron": {"DEFAULT": {"pagination_max_limit": _PAGE}},
            "glance": {"DEFAULT": {"limit_param_default": _PAGE, "api_limit_max": _PAGE}},
            "cinder": {"DEFAULT": {"osapi_max_limit": _PAGE}},
            "octavia": {"api_settings": {"pagination_max_limit": _PAGE}},
        },
        policies={"octavia": OCTAVIA_BEHIND_ITS_ROLE},
        rate_limits=_rate_limits(tells_when=True),
        confirms_resizes_at_once=True,
    ),
}


def note(cloud_folder: Path, name: str) -> None:
    """Records the profile's name in a file, for the services, which run as separate processes."""
    (cloud_folder / _NOTE).write_text(name)


def noted(cloud_folder: Path) -> Profile:
    return PROFILES[(cloud_folder / _NOTE).read_text()]
