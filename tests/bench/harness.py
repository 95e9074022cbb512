"""What all benchmarks share: their sizes, and one lab at a time."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from support.lab import Lab

UP = ("up", "--yes", "--skip-preview")
TIMEOUT = 600


@dataclass(frozen=True)
class Sizes:
    rounds: int
    previews: int
    fleet: int
    """Nodes on OpenStack. The others are numbers of metal nodes."""
    tenfold: tuple[int, int]
    backend: int
    largest: tuple[int, int]


SIZES = {"full": Sizes(3, 5, 50, (10, 100), 200, (50, 500)), "small": Sizes(1, 2, 7, (4, 10), 12, (4, 14))}


class Harness:
    def __init__(self, folder, sizes):
        self.sizes, self._folder, self._lab = sizes, folder, None

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self._folder))

    def new_lab(self, *, cloud):
        """Starts a lab. It first stops the previous one, whose clusters would compete for the cores."""
        self.close()
        self._lab = Lab(self.new_folder())
        self._lab.start(cloud=cloud)
        return self._lab

    def require_no_violation(self):
        assert (violations := self._lab.take_violations()) == [], violations

    def close(self):
        if lab := self._lab:
            self._lab = None
            lab.stop()
