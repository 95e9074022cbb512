"""Sets a cloud up from nothing, and saves its databases and keys.

Usage, in new namespaces: python -m lab.cloud.seed SCRATCH_FOLDER SEED_FOLDER
"""

import contextlib
import json
import os
import shutil
import sqlite3
import sys
from pathlib import Path

from lab import internet
from lab.children import Children
from lab.cloud import launch, provision
from lab.cloud.topology import LOOPBACK, SERVICES
from lab.errors import LabError


def build(scratch: Path, seed: Path) -> None:
    os.environ["no_proxy"] = LOOPBACK
    internet.bring_up()
    children = Children()
    launch.configure(scratch, scratch / "ca.pem")
    launch.migrate(scratch, children)
    launch.serve(scratch, children, ["keystone"])
    provision.identity()
    launch.serve(scratch, children, SERVICES.keys() - {"keystone"})
    provision.resources()
    credential = provision.application_credential()

    shutil.copytree(scratch / "keys", seed / "keys")
    (seed / launch.APPLICATION_CREDENTIAL).write_text(json.dumps(credential))
    for database in scratch.glob("*.db"):
        with contextlib.closing(sqlite3.connect(database)) as source:
            source.execute("VACUUM INTO ?", [str(seed / database.name)])


if __name__ == "__main__":
    try:
        build(Path(sys.argv[1]), Path(sys.argv[2]))
    except LabError as error:
        sys.exit(str(error))
