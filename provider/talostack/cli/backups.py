"""backup and restore."""

from typing import Annotated

import typer

from talostack.cli import options
from talostack.cli.options import Cluster, Directory, DryRun, Identities, Stack, Yes
from talostack.spec.backup import Place, Recipient

NoBackup = Annotated[
    bool, typer.Option("--no-backup", help="Take no backup before an upgrade, a control plane's removal or a destroy.")
]


def backup(
    to: Annotated[
        str | None,
        typer.Option(metavar="FOLDER|s3://...", help="Where it goes. By default backup.to, or .talostack-backups."),
    ] = None,
    recipient: Annotated[
        list[str] | None,
        typer.Option("--recipient", "-r", metavar="KEY", help="A public key. By default backup.recipients."),
    ] = None,
    stack: Stack = None,
    cluster: Cluster = None,
    _: Directory = None,
) -> None:
    """Write etcd, the secrets and the declaration to one encrypted file, and print where it is."""
    from talostack.backup.commands import backup

    to = None if to is None else options.checked("--to", Place, to)
    recipients = [options.checked("--recipient", Recipient, each) for each in recipient or ()]
    with options.opened(stack, cluster) as place:
        typer.echo(backup.backup(place, to, recipients, options.say))


def restore(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A backup's path, or its s3:// URL.")],
    identity: Identities = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    stack: Stack = None,
    cluster: Cluster = None,
    _: Directory = None,
) -> None:
    """Bring a cluster that has lost etcd's quorum back from a backup. It asks first."""
    from talostack.backup.commands import restore
    from talostack.cli.audience import Terminal
    from talostack.project import stacks

    with options.opened(stack, cluster, repairs=not dry_run) as place:
        restore.restore(place, stacks.Run(place.engine, Terminal(yes), dry_run), file, identity or [], options.say)
        if not dry_run:
            update = "talostack converge" if place.files else "pulumi up"
            typer.echo(f"The backup is restored. Run `{update}` to take the new control planes into the state.")
