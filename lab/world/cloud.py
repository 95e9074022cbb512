"""The cloud as the world sees it."""

from dataclasses import replace
from pathlib import Path

from lab.hardware import BootImage
from lab.images import read_image
from lab.network.topology import Topology
from lab.server_marks import ServerMarks
from lab.world.database import Database
from lab.world.neutron import read_topology
from lab.world.nova import Server, read_servers
from lab.world.octavia import read_balancers


class Cloud:
    def __init__(self, folder: Path) -> None:
        self.servers: dict[str, Server] = {}
        self.topology = Topology()
        self.marks = ServerMarks(folder)
        self._images = folder / "images"
        self._nova = Database(folder / "nova.db")
        self._neutron = Database(folder / "neutron.db")
        self._cinder = Database(folder / "cinder.db")
        self._octavia = Database(folder / "octavia.db")

    def refresh(self) -> bool:
        """Reads what was written since the last call, and says whether that made a difference."""
        before = (self.servers, self.topology)
        # Nova first, so that a running server's port is never missing.
        if self._nova.changed():
            with self._nova.reading() as nova:
                self.servers = read_servers(nova)
        if self._neutron.changed():
            with self._neutron.reading() as neutron:
                self.topology = replace(read_topology(neutron), balancers=self.topology.balancers)
        if self._octavia.changed():
            with self._octavia.reading() as octavia:
                self.topology = replace(self.topology, balancers=read_balancers(octavia))
        return (self.servers, self.topology) != before

    def boot_image(self, server: Server) -> BootImage | None:
        """None unless the server's boot disk holds Talos."""
        volume = server.disks.boot_volume
        image = self._image_of_volume(volume) if volume else server.image
        if image is None or not (self._images / image).exists():
            return None
        return read_image((self._images / image).read_bytes())

    def _image_of_volume(self, volume: str) -> str | None:
        query = "SELECT value FROM volume_glance_metadata WHERE volume_id = ? AND key = 'image_id'"
        with self._cinder.reading() as cinder:
            row = cinder.execute(query, [volume]).fetchone()
        return row["value"] if row else None
