"""kubeconfig, talosconfig, env and dashboard: the commands that give other tools access to the cluster."""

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
from talostack.cli.options import DryRun, Nodes, Output, Target, Yes
from talostack.errors import BadInput, TalostackError
from talostack.project import settings

File = Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Write to this file, with mode 0600.")]
ReadOnly = Annotated[bool, typer.Option("--read-only", help="Issue a certificate that cannot write or see secrets.")]
Ttl = Annotated[str | None, typer.Option(metavar="TIME", help="Issue a certificate for this long, not for 8h.")]
User = Annotated[str | None, typer.Option(metavar="NAME", help="Issue a certificate with this name, for audit logs.")]


def kubeconfig(
    target: Target,
    file: File = None,
    read_only: ReadOnly = False,
    ttl: Ttl = None,
    user: User = None,
    oidc: Annotated[bool, typer.Option("--oidc", help="Give a file with no secret, which signs in with OIDC.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
) -> None:
    """Print the admin's kubeconfig, a short-lived one or one for OIDC, or write it to a file."""
    from talostack.certificates import commands as credentials

    if oidc and (read_only or ttl is not None or user is not None):
        raise BadInput("--oidc: the provider decides who the user is. Leave out --read-only, --ttl and --user.")
    if oidc:
        with options.opened(target) as project:
            text = credentials.oidc_kubeconfig(project.deployed())
    else:
        text = _with_certificate("kubeconfig", target, ttl, user, read_only=read_only, dry_run=dry_run)
    _deliver(text, file, output, dry_run=dry_run, yes=yes)


def talosconfig(
    target: Target,
    file: File = None,
    read_only: ReadOnly = False,
    ttl: Ttl = None,
    user: User = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
) -> None:
    """Print the admin's talosconfig or a short-lived one, or write it to a file."""
    text = _with_certificate("talosconfig", target, ttl, user, read_only=read_only, dry_run=dry_run)
    _deliver(text, file, output, dry_run=dry_run, yes=yes)


def _with_certificate(
    kind: str, target: Target, ttl: str | None, user: str | None, *, read_only: bool, dry_run: bool
) -> str:
    """Returns a newly issued file if an option asks for one, and otherwise the cluster's output named `kind`."""
    from talostack.certificates import commands as credentials

    if user is not None and not re.fullmatch(r"[\w.@+-]{1,50}", user, re.ASCII):
        raise BadInput(f"--user: {user!r} is not usable in a certificate. Give up to 50 letters, digits and . @ + - _")
    lifetime = timedelta(seconds=options.seconds("--ttl", "8h" if ttl is None else ttl))
    with options.opened(target) as project:
        deployed = project.deployed()
    if kind == "kubeconfig" and read_only and not dry_run:
        credentials.admit_readers(deployed)
    if read_only or ttl or user:
        issue = credentials.kubeconfig if kind == "kubeconfig" else credentials.talosconfig
        return issue(deployed, user or ("reader" if read_only else "admin"), lifetime, read_only=read_only)
    return str(deployed.outputs[kind])


def _deliver(text: str, file: Path | None, output: Output, *, dry_run: bool, yes: bool) -> None:
    if file and str(file) != "-":
        write_private(text, file, dry_run=dry_run, yes=yes)
    elif output:
        printing.emit(yaml.safe_load(text), output)
    else:
        typer.echo(text, nl=False)


def write_private(text: str, file: Path, *, dry_run: bool, yes: bool) -> None:
    path = file.resolve()
    if path.exists() and not path.is_file():
        raise BadInput(f"{file} is not a plain file. Give a file's name, or none to print it.")
    if dry_run:
        typer.echo(f"{file}: would be {'replaced' if path.exists() else 'written'}")
        return
    # The file may be ~/.kube/config, with the only keys to other clusters.
    if path.exists() and path.read_bytes() not in (b"", text.encode()):
        printing.confirm([f"replace {file}"], yes=yes)
    try:
        # Replace the file instead of writing to it, or whoever has it open could read the new keys.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            draft.write_text(text)
            draft.replace(path)
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}.") from None
    printing.log(f"{file}: written")


def env(target: Target, output: Output = None) -> None:
    """Print the OS_* exports for the openstack command: eval "$(talostack env)"."""
    from talostack.sources.openstack.commands import cloud

    with options.opened(target) as project:
        variables = cloud.require_credential(project)
    if output:
        printing.emit(variables, output)
    else:
        sys.stdout.buffer.write(os.fsencode(exports(variables)))


def exports(variables: dict[str, str]) -> str:
    """Returns a script that exports the variables. It unsets other OS_* variables, which would mix with them."""
    stale = sorted(settings.openstack_variables(os.environ).keys() - variables.keys())
    exported = (f"export {name}={shlex.quote(value)}\n" for name, value in sorted(variables.items()))
    return "".join([*(f"unset {name}\n" for name in stale), *exported])


def dashboard(target: Target, nodes: Nodes = None) -> None:
    """Open talosctl's dashboard on the reachable nodes."""
    from talostack.clients.talos.api import show_dashboard

    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise BadInput("The dashboard needs a terminal. In a pipe, use `talostack status`.")
    with options.opened(target) as project:
        deployed = project.deployed()
    addresses = {name: deployed.addresses[name] for name in options.chosen(nodes, deployed.addresses)}
    talos = deployed.session().talos
    reachable = talos.machines(list(addresses.values()))
    for name in (name for name, address in addresses.items() if address not in reachable):
        printing.warn(f"{name} does not answer, so it is left out.")
    if not reachable:
        raise TalostackError("No node answers. `talostack doctor` names the broken link.")
    if show_dashboard(talos, [each for each in addresses.values() if each in reachable]):
        raise typer.Exit(1)
