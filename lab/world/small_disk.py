"""A small file system for a caller's files, so that a test can fill it. Only the lab's mount namespace has it."""

import subprocess
from pathlib import Path

_SIZE = "48m"


def mount(run_dir: Path) -> Path:
    folder = run_dir / "small-disk"
    if not folder.exists():
        folder.mkdir()
        subprocess.run(["mount", "--no-mtab", "-t", "tmpfs", "-o", f"size={_SIZE}", "tmpfs", folder], check=True)
    return folder
