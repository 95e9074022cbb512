"""Creates a conda environment with py-rattler.

Usage: python -m lab.install.without_micromamba CACHE PREFIX SPEC...
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def create(cache: Path, prefix: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "rattler", show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    # py-rattler's threads can crash the interpreter while it shuts down.
    os._exit(0)
