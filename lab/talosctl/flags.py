"""The command line of each command that the stand-in handles itself. The real talosctl reads all others."""

from collections.abc import Collection, Sequence

from lab.talosctl.errors import Failure

# `name,n=` takes a value and has a short form. `@13` is the only minor that has the flag.
_TARGET = "talosconfig= nodes,n= endpoints,e= cluster,c= context= siderov1-keys-dir="
_TRACKED = "wait debug timeout="
_FLAGS = {
    "apply-config": f"{_TARGET} file,f= insecure,i cert-fingerprint= dry-run config-patch,p= timeout= mode,m=",
    "gen config": "force,f install-disk= install-image= additional-sans= dns-domain= version= talos-version="
    " kubernetes-version= config-patch= config-patch-control-plane= config-patch-worker= registry-mirror="
    " with-examples with-docs with-cluster-discovery with-kubespan with-secrets= output-types,t= output,o="
    " output-dir= skip-k8s-etcd@14",
    "gen secrets": "force,f output-file,o= talos-version= from-controlplane-config= from-kubernetes-pki,p="
    " kubernetes-bootstrap-token,t=",
    "image pull": f"{_TARGET} namespace=",
    "machineconfig patch": "patch,p= output,o=",
    "reboot": f"{_TARGET} {_TRACKED} mode,m= progress= drain drain-timeout=",
    "reset": f"{_TARGET} {_TRACKED} graceful reboot wipe-mode= user-disks-to-wipe= system-labels-to-wipe= insecure@13",
    "upgrade": f"{_TARGET} {_TRACKED} image,i= namespace= reboot-mode,m= progress= no-reboot drain drain-timeout="
    " legacy force,f preserve,p stage,s insecure@13",
    "upgrade-k8s": f"{_TARGET} from= to= endpoint= with-examples with-docs pre-pull-images upgrade-kubelet dry-run"
    " kubelet-image= apiserver-image= controller-manager-image= scheduler-image= proxy-image= manifests-force"
    " manifests-no-prune manifests-inventory-policy= manifests-reconcile-timeout=",
    "validate": "config,c= mode,m= strict",
    "version": f"{_TARGET} short client json insecure,i cert-fingerprint=@14",
}
_TRUE, _FALSE = ("1", "t", "T", "true", "TRUE", "True"), ("0", "f", "F", "false", "FALSE", "False")


class Line:
    """A command line. It is no dataclass, because that module would double the cost of a start."""

    def __init__(self, version: str, command: str) -> None:
        self.version, self.minor, self.command = version, int(version.split(".")[1]), command
        self.operands: list[str] = []
        self.flags: list[tuple[str, str]] = []

    def every(self, name: str) -> list[str]:
        return [value for flag, value in self.flags if flag == name]

    def text(self, name: str, default: str = "") -> str:
        return [default, *self.every(name)][-1]

    def is_on(self, name: str, default: bool = False) -> bool:
        return self.text(name, str(default)) in _TRUE

    def written(self, without: Collection[str] = ()) -> list[str]:
        """The same line for the real talosctl."""
        flags = [f"--{name}={value}" for name, value in self.flags if name not in without]
        return [*self.command.split(), *self.operands, *flags]

    @property
    def target(self) -> list[str]:
        """The flags that say how to reach the nodes, other than the talosconfig."""
        return [f"--{name}={value}" for name, value in self.flags if name in ("endpoints", "cluster", "context")]


def parse(version: str, arguments: Sequence[str]) -> Line | None:
    """Returns None for a command that is the real talosctl's alone."""
    words, rest = list[str](), list(arguments)
    position = 0
    while position < len(rest) and len(words) < 2 and " ".join(words) not in _FLAGS:
        if rest[position].startswith("-"):
            position += 1 if "=" in rest[position] else 2
        else:
            words.append(rest.pop(position))
    if (command := " ".join(words)) not in _FLAGS or {"--help", "-h"} & {*rest}:
        return None
    line = Line(version, command)
    known = _known(command, line.minor)
    while rest:
        word = rest.pop(0)
        if word == "-" or not word.startswith("-"):
            line.operands.append(word)
        else:
            line.flags.append(_flag(word, rest, known))
    return line


def _known(command: str, minor: int) -> dict[str, tuple[str, bool]]:
    """Each spelling of a flag, with its name and whether it takes a value."""
    known = {}
    for entry in _FLAGS[command].split():
        spec, _, only = entry.partition("@")
        if only in ("", str(minor)):
            name, _, short = spec.removesuffix("=").partition(",")
            known[f"--{name}"] = name, spec.endswith("=")
            if short:
                known[f"-{short}"] = known[f"--{name}"]
    return known


def _flag(word: str, rest: list[str], known: dict[str, tuple[str, bool]]) -> tuple[str, str]:
    if word.startswith("--"):
        spelling, has_value, value = word.partition("=")
    else:
        spelling, has_value, value = word[:2], word[2:], word[2:].removeprefix("=")
    if spelling not in known:
        short = f"unknown shorthand flag: '{word[1]}' in {word}"
        raise Failure(f"unknown flag: {spelling}" if word.startswith("--") else short)
    name, takes_value = known[spelling]
    if takes_value and not has_value:
        if not rest:
            raise Failure(f"flag needs an argument: {spelling}")
        return name, rest.pop(0)
    if not takes_value and has_value and value not in _TRUE + _FALSE:
        cause = f'strconv.ParseBool: parsing "{value}": invalid syntax'
        raise Failure(f'invalid argument "{value}" for "--{name}" flag: {cause}')
    return name, value if has_value else "true"
