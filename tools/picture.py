"""Draws docs/upgrade.svg: the live table, as a terminal showed it during a rolling upgrade in the lab.

PYTHONPATH=.:tests .venv/bin/python tools/picture.py
"""

import importlib
import io
import re
import tempfile
from pathlib import Path

import yaml
from rich.console import Console
from rich.text import Text

PICTURE = Path(__file__).resolve().parent.parent / "docs/upgrade.svg"
COLUMNS = 118
OLD, NEW = "v1.12.5", "v1.12.6"
MACHINES = {
    f"rack-{letter}": {"address": f"192.0.2.{11 + n}", "installDisk": "/dev/sda"} for n, letter in enumerate("abc")
}
# How the live table makes room for its next frame.
_ERASE = re.compile(r"\r\x1b\[2K(?:\x1b\[1A\x1b\[2K)*")


def declaration(talos: str) -> str:
    (first, machine), *workers = MACHINES.items()
    spec = {
        "name": "prod",
        "talos": {"version": talos},
        "kubernetes": {"version": "1.34.3", "endpoint": machine["address"]},
        "controlPlane": {"machines": {first: machine}},
        "workers": {"general": {"machines": dict(workers)}},
    }
    return yaml.safe_dump(spec)


def upgrade(scratch: Path) -> str:
    """All that the command wrote to its terminal."""
    # The tests' helpers have no types.
    labs, rack, command = (importlib.import_module(f"support.{name}") for name in ("lab", "rack", "command"))
    lab = labs.Lab(scratch / "lab")
    lab.start(cloud=False)
    try:
        rack.rack(lab, MACHINES, OLD)
        folder = command.Folder(lab, scratch / "prod")
        folder.run("init")
        (folder.path / "cluster.yaml").write_text(declaration(OLD))
        folder.run("converge")
        (folder.path / "cluster.yaml").write_text(declaration(NEW))
        return str(folder.in_terminal("converge", columns=COLUMNS))
    finally:
        lab.stop()


def midway(screen: str) -> str:
    """The plan, and below it a frame in which one node is done, one works and one waits."""
    plan = re.findall(r"Plan for cluster:.*?\n(?! )", screen, re.DOTALL)[0]
    frames = [
        each for each in _ERASE.split(screen) if all(f"m{word}" in each for word in ("done", "working", "waiting"))
    ]
    return f"\x1b[1m$ talostack converge\x1b[0m\n{plan}\n{frames[len(frames) // 2]}".replace("\r", "")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        screen = upgrade(Path(scratch))
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    console.print(Text.from_ansi(midway(screen)))
    # Without its web fonts, so that showing the picture asks no other server.
    drawing = re.sub(r"\s*@font-face \{.*?\}", "", console.export_svg(title="talostack"), flags=re.DOTALL)
    PICTURE.write_text(drawing)


if __name__ == "__main__":
    main()
