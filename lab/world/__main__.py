"""`python -m lab.world RUN_DIR`, which the supervisor runs in the lab's main namespace."""

import asyncio
import logging
import resource
import sys
from pathlib import Path

from lab.world.daemon import World

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s %(levelname)s %(message)s")
# Every node keeps its sockets in this one process.
_, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
asyncio.run(World(Path(sys.argv[1]).resolve()).run())
