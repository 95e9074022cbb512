"""Where the lab finds its tools and keeps its state."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lab.errors import LabError

LAB = Path(__file__).resolve().parent
REPOSITORY = LAB.parent
TESTS = REPOSITORY / "tests"
IMPORT_PATH = os.pathsep.join([str(REPOSITORY), str(TESTS)])
"""The PYTHONPATH of a process that imports both the lab and the tests' helpers."""
VENV = REPOSITORY / ".venv"
PYTHON = VENV / "bin/python"
INSTALLED = VENV / "lab"
"""Links to the cache entries that this clone uses, written by `make lab`."""


def installed(name: str) -> Path:
    link = INSTALLED / name
    if not link.exists():
        raise LabError("The lab is not installed. Run `make lab`.")
    return link.resolve()


@dataclass(frozen=True)
class State:
    """One lab's folder."""

    root: Path

    @classmethod
    def from_environment(cls) -> Self:
        return cls(Path(os.environ.get("TALOSTACK_LAB_STATE") or REPOSITORY / ".lab").resolve())

    @property
    def lock(self) -> Path:
        return self.root / "supervisor.lock"

    @property
    def log(self) -> Path:
        return self.root / "supervisor.log"

    @property
    def run(self) -> Path:
        """Everything that the next start discards."""
        return self.root / "run"

    @property
    def ready(self) -> Path:
        return self.run / "ready"

    @property
    def journal(self) -> Path:
        return self.run / "journal.jsonl"

    @property
    def clouds_yaml(self) -> Path:
        return self.run / "clouds.yaml"

    @property
    def ca_certificate(self) -> Path:
        return self.run / "ca.pem"

    @property
    def password_openrc(self) -> Path:
        return self.run / "openrc-password.sh"

    @property
    def application_credential_openrc(self) -> Path:
        return self.run / "openrc-application-credential.sh"

    @property
    def pulumi_backend(self) -> Path:
        return self.run / "pulumi-backend"
