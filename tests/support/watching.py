"""`talostack watch`, running in the background in the lab."""

import contextlib
import re
import sys
import threading

from support import prometheus
from support.hand_built import eventually

_FETCH = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1], timeout=60)
connection.request("GET", sys.argv[2])
reply = connection.getresponse()
print(reply.status, reply.read().decode(), end="")
"""


class Watch:
    def __init__(self, folder, argv):
        self.folder, self.argv, self.process = folder, argv, None
        self.excused = set()
        """Add the nodes that the test itself disrupts through Talos or Kubernetes."""
        self._lines, self._readers, self._address = [], [], None

    def said(self):
        """The output so far, including that from before a restart."""
        return "".join(self._lines)

    def start(self):
        since = len(self.said())
        self.process = self.folder.lab.spawn(self.argv, cwd=self.folder.path, env=self.folder.env)
        self._readers = [
            threading.Thread(target=lambda stream=stream: [self._lines.append(line) for line in stream], daemon=True)
            for stream in (self.process.stdout, self.process.stderr)
        ]
        for reader in self._readers:
            reader.start()
        self._address = re.search(r"serving http://(\S+)/metrics", self.wait_for("/metrics", since=since))[1]

    def kill(self):
        """SIGKILL. An update that it has started goes on, as it would on a real runner."""
        with self.process:
            self.process.kill()
            for reader in self._readers:
                reader.join(10)

    def restart(self):
        self.kill()
        self.start()

    def stop(self):
        """SIGTERM, which has to end it cleanly."""
        self.process.terminate()
        assert self.process.wait(300) == 0, self.said()

    def until(self, check, seconds=600):
        """As `eventually`, but it fails at once if watch ends."""

        def attempt():
            if self.process.poll() is not None:
                raise RuntimeError(f"watch ended with status {self.process.returncode}")
            return check()

        return eventually(attempt, seconds)

    def wait_for(self, text, seconds=600, since=0):
        """Waits for the text after that many characters of output, and returns all output after them."""
        self.until(lambda: text in self.said()[since:], seconds)
        return self.said()[since:]

    def page(self, path):
        """The HTTP status and the body."""
        status, _, body = self.folder.tool(sys.executable, "-S", "-c", _FETCH, self._address, path).partition(" ")
        return int(status), body

    def metrics(self):
        return self.page("/metrics")[1]

    def value(self, metric, **labels):
        return prometheus.value(self.metrics(), metric, **labels)

    def alerts(self, minutes=5):
        """The shipped alerts that fire if the metrics stay as they are now: the labels of each series, by name."""
        return prometheus.firing(self.metrics(), minutes)


@contextlib.contextmanager
def watching(folder, *arguments, interval="5s"):
    """Runs watch in a `Folder`. The referee holds the block to what watch and the folder's other commands print."""
    watch = Watch(folder, ["talostack", "watch", "--interval", interval, "--listen", "127.0.0.1:0", *arguments])
    earlier = len(folder.transcript)
    with folder.lab.held_to(lambda: "\n".join(folder.transcript[earlier:])) as watch.excused:
        try:
            watch.start()
            yield watch
        finally:
            if watch.process:
                watch.kill()
            folder.transcript.append(watch.said())
            print(watch.said())
    assert "Traceback" not in watch.said()
