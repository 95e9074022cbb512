"""`make bench`. docs/explanation/performance.md describes its variables ROWS, ROUNDS and SIZES."""

import contextlib
import dataclasses
import os
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from bench import figures, install
from bench.cloud import Cloud
from bench.harness import SIZES, Harness
from bench.metal import Metal
from lab.install import servers

# In the order in which they run.
ROWS = {
    "create": (Cloud, Cloud.create),
    "preview": (Cloud, Cloud.preview),
    "upgrade": (Cloud, Cloud.upgrade),
    "fleet": (Cloud, Cloud.fleet),
    "metal": (Metal, Metal.tenfold),
    "backend": (Metal, Metal.backend),
    "largest": (Metal, Metal.largest),
}


def measure(rows, harness):
    """Prints each figure as it comes, and returns what failed or missed its limit."""
    faults, side = [], None
    for name in rows:
        (kind, row), began = ROWS[name], time.monotonic()
        side = side if isinstance(side, kind) else kind(harness)
        try:
            for figure in row(side):
                print(figure, flush=True)
                faults += [figure.measure] * figure.missed
            harness.require_no_violation()
        except Exception:
            traceback.print_exc()
            faults.append(f"The row {name} failed")
            side = None  # The next row starts from a new lab.
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
    return faults


def main():
    # A shell's background job ignores SIGINT, and so would a plugin. The engine then waits 5 s for each to end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    asked, sizes = os.environ.get("ROWS", "").replace(",", " ").split() or ROWS, os.environ.get("SIZES") or "full"
    if set(asked) - set(ROWS) or sizes not in SIZES:
        sys.exit(f"ROWS takes some of {','.join(ROWS)}, and SIZES one of {','.join(SIZES)}.")
    rounds = os.environ.get("ROUNDS") or str(SIZES[sizes].rounds)
    if not (rounds.isdecimal() and int(rounds)):
        sys.exit("ROUNDS takes a number from 1 on.")
    chosen = dataclasses.replace(SIZES[sizes], rounds=int(rounds))
    if "create" in asked:
        servers.tofu(), install.providers()
    print(f"On {os.cpu_count()} cores. Several samples are given as their median and range.\n")
    print(figures.HEADER, flush=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Harness(Path(folder), chosen)) as harness:
        faults = measure([name for name in ROWS if name in asked], harness)
    if faults:
        sys.exit("\n".join(["", "Not met:", *faults]))


if __name__ == "__main__":
    main()
