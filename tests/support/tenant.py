"""A routed network with servers on it, made with nothing but OpenStack calls."""

import base64
from typing import Any

from lab.hardware import BootImage
from lab.images import write_image
from support.hand_built import eventually
from support.lab import Lab

TALOS = "v1.12.6"


class Tenant:
    """Its ports share one security group, which starts with no ingress rule."""

    def __init__(self, lab: Lab, name: str) -> None:
        self.lab, self.name = lab, name
        cloud = lab.openstack()
        self.nova, self.neutron, self.glance = cloud.compute, cloud.network, cloud.image
        self.public = self.neutron.find_network("public")
        self.network = self.neutron.create_network(name=name)
        self.subnet = self.neutron.create_subnet(network_id=self.network.id, cidr="10.0.0.0/24", ip_version=4)
        self.router = self.neutron.create_router(external_gateway_info={"network_id": self.public.id})
        self.neutron.add_interface_to_router(self.router, subnet=self.subnet.id)
        self.group = self.neutron.create_security_group(name=name)
        self.images: list[Any] = []
        self.talos = self.upload(write_image(BootImage(TALOS, schematic=None)))
        self.ports: dict[str, Any] = {}
        self.floating_ips: dict[str, Any] = {}
        self.servers: dict[str, Any] = {}

    def upload(self, data: bytes, **properties: str) -> Any:
        name = f"{self.name}-{len(self.images)}"
        formats = {"disk_format": "raw", "container_format": "bare"}
        self.images.append(self.glance.create_image(name, data=data, **formats, **properties))
        return self.images[-1]

    def allow(self, port: int | None = None, **remote: str) -> Any:
        ports = {"port_range_min": port, "port_range_max": port}
        return self.neutron.create_security_group_rule(
            security_group_id=self.group.id, direction="ingress", protocol="tcp", **ports, **remote
        )

    def add_port(self, name: str, **options: Any) -> None:
        """Creates a port with a floating IP."""
        port = self.neutron.create_port(network_id=self.network.id, security_group_ids=[self.group.id], **options)
        self.ports[name] = port
        self.floating_ips[name] = self.neutron.create_ip(floating_network_id=self.public.id, port_id=port.id)

    def private(self, name: str) -> str:
        return str(self.ports[name].fixed_ips[0]["ip_address"])

    def floating(self, name: str) -> str:
        return str(self.floating_ips[name].floating_ip_address)

    def boot(self, name: str, user_data: bytes = b"", flavor: str = "small", **options: Any) -> None:
        if name not in self.ports:
            self.add_port(name)
        if "block_device_mapping" not in options:
            options.setdefault("image_id", self.talos.id)
        self.servers[name] = self.nova.create_server(
            name=name,
            flavor_id=self.nova.find_flavor(flavor).id,
            networks=[{"port": self.ports[name].id}],
            user_data=base64.b64encode(user_data).decode(),
            **options,
        )

    def wait(self, *names: str, status: str = "ACTIVE") -> None:
        """Waits until Nova has finished, and the lab has caught up."""

        def finished() -> bool:
            servers = [self.nova.get_server(self.servers[name].id) for name in names]
            return all(server.status == status and server.task_state is None for server in servers)

        eventually(finished)
        self.lab.catch_up()

    def delete(self, *names: str) -> None:
        servers = [self.servers.pop(name) for name in names]
        for server in servers:
            self.nova.delete_server(server)
        for server in servers:
            self.nova.wait_for_delete(server, interval=0.5)
        self.lab.catch_up()

    def knock(self, address: str, port: int = 50000, *, caller: str = "default") -> str:
        return self.lab.knock(address, port, caller=caller)

    def remove(self) -> None:
        self.delete(*self.servers)
        for name, port in self.ports.items():
            self.neutron.delete_ip(self.floating_ips[name])
            self.neutron.delete_port(port)
        self.neutron.remove_interface_from_router(self.router, subnet=self.subnet.id)
        self.neutron.delete_router(self.router)
        self.neutron.delete_network(self.network)
        self.neutron.delete_security_group(self.group)
        for image in self.images:
            self.glance.delete_image(image)
