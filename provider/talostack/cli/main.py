"""The `talostack` command. Each command imports Pulumi only when it runs, so that --help and validate stay quick."""

import importlib.metadata
import os
import signal
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from talostack.cli import access, adoption, backup, converge, health, images, offline, printing, state
from talostack.cli.options import SIGNALS, Directory
from talostack.errors import TalostackError
from talostack.project.interrupts import Interrupted

_EXIT_CODES = (
    "Exit codes: 0 success, 1 a failure or a finding, 2 bad input, 3 a deletion was not confirmed, "
    "4 another run holds the lock, 130 or 143 interrupted."
)


class _Commands(TyperGroup):
    def main(self, *arguments: Any, **options: Any) -> Any:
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
    cls=_Commands, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None, epilog=_EXIT_CODES
)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(importlib.metadata.version("pulumi-talostack"))
        raise typer.Exit


@app.callback()
def _talostack(
    _: Directory = None,
    __: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Talos Linux Kubernetes clusters, from one file. Start with `talostack init`."""


for command in (
    offline.init,
    offline.validate,
    offline.render,
    converge.plan,
    converge.converge,
    health.status,
    health.check,
    health.doctor,
    access.kubeconfig,
    access.talosconfig,
    access.env,
    access.dashboard,
    images.prune_images,
    backup.backup,
    backup.restore,
    converge.watch,
    adoption.adopt,
    adoption.release,
    state.move_state,
    backup.recover,
    state.unlock,
    state.sweep,
    converge.destroy,
):
    app.command()(command)
app.add_typer(images.app, name="image")
app.add_typer(offline.plugins, name="plugin")


def main() -> None:
    # gRPC would otherwise log each time that a process is started while it serves the engine.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "false")
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup, SIGHUP is ignored, and stays so.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, SIGNALS.receive)
    app(prog_name="talostack")
