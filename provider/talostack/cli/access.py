"""kubeconfig, talosconfig, env and dashboard: handing over to other tools."""

import os
import re
import shlex
import sys
import tempfile
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer
import yaml

from talostack.cli import options, printing
from talostack.cli.options import Cluster, Directory, DryRun, Nodes, Output, Stack, Yes
from talostack.cli.printing import Format
from talostack.errors import BadInput, TalostackError
from talostack.project import settings

File = Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Write it here, with mode 0600.")]
ReadOnly = Annotated[bool, typer.Option("--read-only", help="Mint one that changes nothing and sees no secret.")]
Ttl = Annotated[str | None, typer.Option(metavar="TIME", help="Mint one that lasts this long. With --read-only, 8h.")]
User = Annotated[str | None, typer.Option(metavar="NAME", help="Mint one with this name, which audit logs show.")]

_USUAL_TTL = "8h"


def kubeconfig(
    file: File = None,
    read_only: ReadOnly = False,
    ttl: Ttl = None,
    user: User = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
    stack: Stack = None,
    cluster: Cluster = None,
    _: Directory = None,
) -> None:
    """Print the admin's kubeconfig or a short-lived one, or write it to a file."""
    from talostack.certificates import commands as credentials

    request = _certificate_request(read_only, ttl, user)
    with options.opened(stack, cluster) as project:
        deployed = project.deployed()
    if read_only and not dry_run:
        credentials.admit_readers(deployed)
    text = (
        credentials.kubeconfig(deployed, *request, read_only=read_only) if request else deployed.outputs["kubeconfig"]
    )
    deliver(text, file, output, dry_run=dry_run, yes=yes)


def talosconfig(
    file: File = None,
    read_only: ReadOnly = False,
    ttl: Ttl = None,
    user: User = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
    stack: Stack = None,
    cluster: Cluster = None,
    _: Directory = None,
) -> None:
    """Print the admin's talosconfig or a short-lived one, or write it to a file."""
    from talostack.certificates import commands as credentials

    request = _certificate_request(read_only, ttl, user)
    with options.opened(stack, cluster) as project:
        deployed = project.deployed()
    text = (
        credentials.talosconfig(deployed, *request, read_only=read_only) if request else deployed.outputs["talosconfig"]
    )
    deliver(text, file, output, dry_run=dry_run, yes=yes)


def _certificate_request(read_only: bool, ttl: str | None, user: str | None) -> tuple[str, timedelta] | None:
    """For whom and how long to mint a certificate, or None for the stored one."""
    if not read_only and ttl is None and user is None:
        return None
    if user is not None and not re.fullmatch(r"[\w.@+-]{1,50}", user, re.ASCII):
        raise BadInput(f"--user: {user!r} is not usable in a certificate. Give up to 50 letters, digits and . @ + - _")
    lifetime = timedelta(seconds=options.seconds("--ttl", _USUAL_TTL if ttl is None else ttl))
    return user or ("reader" if read_only else "admin"), lifetime


def deliver(text: str, file: Path | None, output: Format | None, *, dry_run: bool, yes: bool) -> None:
    if file is None or str(file) == "-":
        printing.emit(yaml.safe_load(text), output) if output else typer.echo(text, nl=False)
        return
    target = file.resolve()
    if target.exists() and not target.is_file():
        raise BadInput(f"{file} is not a plain file. Give a file's name, or none to print it.")
    if dry_run:
        typer.echo(f"{file}: would be {'replaced' if target.exists() else 'written'}")
        return
    # It may be ~/.kube/config, with the only keys to other clusters.
    if target.exists() and target.read_bytes() not in (b"", text.encode()):
        printing.confirm([f"replace {file}"], yes=yes)
    try:
        # A new file, since whoever has the old one open could go on reading it.
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            draft.write_text(text)
            draft.replace(target)
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}.") from None
    printing.log(f"{file}: written")


def env(output: Output = None, stack: Stack = None, cluster: Cluster = None, _: Directory = None) -> None:
    """Print the OS_* exports for the openstack command: eval "$(talostack env)"."""
    from talostack.sources.openstack.commands import cloud

    with options.opened(stack, cluster) as project:
        variables = cloud.require_credential(project)
    printing.emit(variables, output) if output else sys.stdout.buffer.write(os.fsencode(exports(variables)))


def exports(variables: dict[str, str]) -> str:
    """Another cloud's variables are unset, or they would be mixed with these."""
    stale = sorted(settings.openstack_variables(os.environ).keys() - variables.keys())
    lines = [
        *(f"unset {name}" for name in stale),
        *(f"export {k}={shlex.quote(v)}" for k, v in sorted(variables.items())),
    ]
    return "\n".join(lines) + "\n"


def dashboard(nodes: Nodes = None, stack: Stack = None, cluster: Cluster = None, _: Directory = None) -> None:
    """Open talosctl's dashboard on the nodes that answer."""
    from talostack.clients.talos import dashboard

    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise BadInput("The dashboard needs a terminal. In a pipe, use `talostack status`.")
    with options.opened(stack, cluster) as project:
        deployed = project.deployed()
    addresses = {name: deployed.addresses[name] for name in options.chosen(nodes, deployed.addresses)}
    talos = deployed.session().talos
    answering = talos.machines(list(addresses.values()))
    for name in (name for name, address in addresses.items() if address not in answering):
        printing.warn(f"{name} does not answer, so it is left out.")
    if not answering:
        raise TalostackError("No node answers. `talostack doctor` names the broken link.")
    raise typer.Exit(int(bool(dashboard.show(talos, [each for each in addresses.values() if each in answering]))))
