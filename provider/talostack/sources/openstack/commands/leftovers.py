"""What a destroy leaves behind, in words for its confirmation."""

from collections.abc import Iterable, Iterator

from talostack.project.deployed import Deployed
from talostack.project.events import kind_of
from talostack.project.snapshot import Snapshot
from talostack.sources.openstack.rules.ownership import CloudResource
from talostack.spec.documents import dig

_CLAIMS = "the volumes of Kubernetes's claims, except those on the nodes' own disks"


def leftovers(
    deployed: Deployed, saved: Iterable[Snapshot], balancers: list[CloudResource], backup: str | None
) -> list[str]:
    """`backup` is the place of the one that is about to be taken."""
    retained = (each for snapshot in saved for each in snapshot.resources if each.is_real and each.retained)
    return [
        *(f"{kind_of(each.type)} {each.name} ({each.outputs.get('address') or each.id})" for each in retained),
        *["the project's boot images"] * bool(deployed.cloud_provider),
        *dict.fromkeys(_supplied(deployed)),
        *(f"{each}, which Kubernetes made" for each in balancers),
        _CLAIMS,
        f"every backup, and the one that is taken first, in {backup}" if backup else "every earlier backup",
    ]


def _supplied(deployed: Deployed) -> Iterator[str]:
    inputs = deployed.declaration
    for key, kind in (("name", "network"), ("subnet", "subnet"), ("router", "router")):
        if name := dig(inputs, "openstack", "network", key):
            yield f"your {kind} {name}"
    for pool in (inputs.get("controlPlane"), *(inputs.get("workers") or {}).values()):
        yield from (f"your network {each['network']}" for each in (dig(pool, "extraNetworks") or {}).values() if each)
    for purpose in ("api", "ingress"):
        if (address := str(dig(inputs, "openstack", purpose, "floatingIp") or "new")).lower() not in ("new", "none"):
            yield f"your floating IP {address}"
