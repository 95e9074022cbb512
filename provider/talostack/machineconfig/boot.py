"""What a pool boots and runs: its Talos version, schematic and installer."""

import hashlib
import re
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from talostack.spec.images import with_tag

DEFAULT_FACTORY = "https://factory.talos.dev"
TAILSCALE = "siderolabs/tailscale"
CONTAINER = "container"

# Without the device that this property adds, the agent never starts and the node never finishes booting.
_NEEDED_PROPERTIES = {"siderolabs/qemu-guest-agent": {"hw_qemu_guest_agent": "yes"}}

_NUMBER = re.compile(r"[-+]?(0[xX][\da-fA-F]+|0[oO][0-7]+|0[bB][01]+|(\.\d+|\d+(\.\d*)?)([eE][-+]?\d{1,2})?)")
_OTHER_TYPE = re.compile(
    r"[yYnN~]|<<|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF|[Tt]rue|TRUE|[Ff]alse|FALSE|[Nn]ull|NULL"
    r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)|[-+]?\d[\d_]*(:[0-5]?\d)+(\.[\d_]*)?|\d{4}-\d\d?-\d\d?"
)
_SYNTAX = re.compile(r"[-?]|.*:|(---|\.\.\.|[#,\[\]{}&*!|>'\"%@`]).*")


@dataclass(frozen=True)
class Schematic:
    extensions: tuple[str, ...] = ()
    kernel_args: tuple[str, ...] = ()

    @property
    def document(self) -> str:
        """The YAML exactly as the Image Factory writes it, since the id is the hash of this text."""
        lines = ["customization:"]
        if self.kernel_args:
            lines += ["    extraKernelArgs:", *(f"        - {_scalar(arg)}" for arg in self.kernel_args)]
        if self.extensions:
            lines += ["    systemExtensions:", "        officialExtensions:"]
            lines += [f"            - {name}" for name in self.extensions]
        return "\n".join(lines if lines[1:] else ["customization: {}"]) + "\n"

    @property
    def id(self) -> str:
        return hashlib.sha256(self.document.encode()).hexdigest()


def _scalar(text: str) -> str:
    """Quotes a text without spaces as Go's YAML library does."""
    is_number = text[0] in "+-.0123456789" and _NUMBER.fullmatch(text if text[0] == "." else text.replace("_", ""))
    if is_number or _OTHER_TYPE.fullmatch(text):
        return f'"{text}"'
    return "'" + text.replace("'", "''") + "'" if _SYNTAX.fullmatch(text) else text


@dataclass(frozen=True)
class Boot:
    version: str
    schematic_id: str
    schematic: Schematic | None
    """None when the user gave only an id."""
    factory: str
    own_installer: str | None
    platform: str = "openstack"
    architecture: str = "amd64"
    secure_boot: bool = False

    def at(self, version: str, schematic_id: str) -> "Boot":
        schematic = self.schematic if schematic_id == self.schematic_id else None
        return replace(self, version=version, schematic_id=schematic_id, schematic=schematic)

    @property
    def installer(self) -> str:
        if not self.own_installer:
            kind = f"{self.platform}-installer-secureboot" if self.secure_boot else f"{self.platform}-installer"
            return f"{urlsplit(self.factory).netloc}/{kind}/{self.schematic_id}:{self.version}"
        if re.search(r"@|:(?!v\d+\.\d+\.\d+$)[\w.-]+$", self.own_installer):
            return self.own_installer
        return with_tag(self.own_installer, self.version)

    @property
    def is_from_factory(self) -> bool:
        return self.installer.startswith(f"{urlsplit(self.factory).netloc}/")

    @property
    def expected_schematic(self) -> str | None:
        """The schematic that a node reports once it runs the installer, if the installer's name tells it."""
        if self.platform == CONTAINER:
            return None
        match = re.search(r"installer[\w-]*/([0-9a-f]{64})[:@]", self.installer)
        return match[1] if match else None


def needed_properties(extensions: tuple[str, ...]) -> dict[str, str]:
    """Returns the Glance properties that these extensions need."""
    return {key: value for name in extensions for key, value in _NEEDED_PROPERTIES.get(name, {}).items()}
