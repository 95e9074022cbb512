"""The baseline: what the Python example declares in OpenStack, written by hand."""

from pathlib import Path

import pulumi
from pulumi_openstack import compute, images, networking

WORKERS = 2

tags = ["plain"]
public = networking.get_network_output(name="public")
network = networking.Network("plain", tags=tags)
subnet = networking.Subnet("plain", network_id=network.id, cidr="10.0.0.0/24", tags=tags)
router = networking.Router("plain", external_network_id=public.id, tags=tags)
routed = pulumi.ResourceOptions(
    depends_on=[networking.RouterInterface("plain", router_id=router.id, subnet_id=subnet.id)]
)

nodes, control_planes = (networking.SecGroup(name, tags=tags) for name in ("nodes", "controlplane"))
ingress = {"direction": "ingress", "ethertype": "IPv4"}
networking.SecGroupRule("nodes", security_group_id=nodes.id, remote_group_id=nodes.id, **ingress)
for number in (50000, 6443):
    api_port = {
        "protocol": "tcp",
        "port_range_min": number,
        "port_range_max": number,
        "remote_ip_prefix": "198.51.100.0/24",
    }
    networking.SecGroupRule(str(number), security_group_id=control_planes.id, **ingress, **api_port)


def port(name, groups, exposed, pairs=()):
    created = networking.Port(
        name,
        network_id=network.id,
        fixed_ips=[{"subnet_id": subnet.id}],
        security_group_ids=[group.id for group in groups],
        allowed_address_pairs=[{"ip_address": pair} for pair in pairs],
        tags=tags,
    )
    if exposed:
        networking.FloatingIp(name, pool="public", port_id=created.id, tags=tags, opts=routed)
    return created


Path("image.raw").write_bytes(bytes(65536))
image = images.Image("plain", local_file_path="image.raw", disk_format="raw", container_format="bare")
spread = compute.ServerGroup("plain", policies="soft-anti-affinity")
vip = port("api", [control_planes], exposed=True).all_fixed_ips[0]
for index in range(3 + WORKERS):
    name, is_control_plane = f"plain-{index}", index < 3
    compute.Instance(
        name,
        flavor_name="medium" if is_control_plane else "large",
        image_id=image.id,
        networks=[
            {
                "port": port(
                    name, [nodes, *[control_planes] * is_control_plane], is_control_plane, [vip] * is_control_plane
                ).id
            }
        ],
        scheduler_hints=[{"group": spread.id}] if is_control_plane else None,
        user_data=pulumi.Output.secret("#" * (11_000 if is_control_plane else 3_000)),
        config_drive=True,
        tags=tags,
    )
