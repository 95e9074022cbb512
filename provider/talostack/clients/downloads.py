"""Downloads programs from a project's releases into a cache, and verifies their checksums."""

import os
import re
from pathlib import Path

from talostack.errors import TalostackError


def cache_folder(program: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "talostack" / program


def save_verified(release: str, sums: str, target: Path) -> None:
    """Downloads the asset that is named like `target`, and checks it against the release's checksum file `sums`."""
    from talostack.clients import http  # Most runs never get here, and a step's start-up time counts.

    asset, text = target.name, b"".join(http.download(f"{release}/{sums}")).decode(errors="replace")
    if not (listed := re.search(rf"^([0-9a-f]{{64}})\s+\*?(\S*/)?{re.escape(asset)}\s*$", text, re.MULTILINE)):
        raise TalostackError(f"the release's {sums} does not list {asset}")
    if http.save(f"{release}/{asset}", target) != listed[1]:
        raise TalostackError(f"the checksum of {asset} is not the one in {sums}")
