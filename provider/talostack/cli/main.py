"""The `talostack` command. Each command imports Pulumi only when it runs, so that --help and validate stay quick."""

import functools
import importlib.metadata
import os
import signal
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from talostack.cli import access, adoption, backup, converge, etcd, health, images, offline, printing, repair, state
from talostack.cli.options import SIGNALS, Cluster, Stack, Target
from talostack.errors import BadInput, TalostackError
from talostack.project.interrupts import Interrupted

_EXIT_CODES = (
    "Exit codes: 0 success, 1 a failure or a finding, 2 bad input, 3 a deletion was not confirmed, "
    "4 another run holds the lock, 130 or 143 interrupted."
)


def _change_directory(context: typer.Context, folder: Path | None) -> None:
    if folder and not context.resilient_parsing:
        try:
            os.chdir(folder)
        except OSError as error:
            raise BadInput(f"-C: {folder}: {error.strerror}.") from None


Directory = Annotated[
    Path | None,
    typer.Option("-C", metavar="DIR", callback=_change_directory, is_eager=True, help="Run in this folder."),
]


def _with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Returns the command with the signature that Typer reads: with -C, and --stack and --cluster for a `target`."""
    own = dict(signature(command).parameters)
    has_target = own.pop("target", None) is not None
    shared = {"stack": Stack, "cluster": Cluster, "_": Directory} if has_target else {"_": Directory}

    @functools.wraps(command)
    def run(_: Path | None, **arguments: Any) -> None:
        if has_target:
            arguments["target"] = Target(arguments.pop("stack"), arguments.pop("cluster"))
        command(**arguments)

    added = (Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind) for name, kind in shared.items())
    run.__signature__ = Signature([*own.values(), *added])  # type: ignore[attr-defined]
    return run


class _Group(TyperGroup):
    def main(self, *arguments: Any, **options: Any) -> Any:
        """Runs the command, and turns a failure into a message and an exit code."""
        try:
            with printing.escaping():
                return super().main(*arguments, **options)
        except TalostackError as error:
            printing.log(str(error))
            raise SystemExit(error.exit_code) from None
        except OSError as error:
            printing.log(f"{error.filename or 'talostack'}: {error.strerror or error}.")
            raise SystemExit(1) from None
        except Interrupted as stop:
            printing.log("Interrupted. Run the command again to go on from here.")
            raise SystemExit(stop.exit_code) from None


app = typer.Typer(
    cls=_Group, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None, epilog=_EXIT_CODES
)


def _show_version(desired: bool) -> None:
    if desired:
        typer.echo(importlib.metadata.version("pulumi-talostack"))
        raise typer.Exit


Version = Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")]


@app.callback()
def _talostack(_: Directory = None, __: Version = False) -> None:
    """Build and run Talos Linux Kubernetes clusters from one file. Start with `talostack init`."""


def _add(*commands: Callable[..., None]) -> None:
    for command in commands:
        app.command()(_with_shared_options(command))


def _add_group(name: str, summary: str, **commands: Callable[..., None]) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
    group.callback(help=summary)(_with_shared_options(lambda: None))
    for each, command in commands.items():
        group.command(each)(_with_shared_options(command))
    app.add_typer(group, name=name)


_add(offline.init, offline.validate, offline.render, converge.plan, converge.converge)
_add(health.status, health.check, health.doctor, repair.repair, etcd.defrag)
_add(access.kubeconfig, access.talosconfig)
_add(access.env, access.dashboard, images.prune_images, backup.backup, backup.restore, converge.watch)
_add(adoption.adopt, adoption.release, state.move_state, backup.recover, state.unlock, state.sweep, converge.destroy)
_add_group("image", "Manage the shared boot images.", list=images.show, upload=images.upload, remove=images.remove)
_add_group("plugin", "Show the installed add-ons.", list=offline.list_addons)


def main() -> None:
    # Otherwise gRPC logs a line each time that a process is started while it serves the engine.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "false")
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup, SIGHUP is ignored, and stays so.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, SIGNALS.receive)
    app(prog_name="talostack")
