"""backup and restore."""

from typing import Annotated

import typer

from talostack.cli import options
from talostack.cli.options import Cluster, Directory, DryRun, Identities, Stack, Yes
from talostack.project.files import checked
from talostack.spec.backup import Place, Recipient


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

    to = None if to is None else checked("--to", Place, to)
    recipients = [checked("--recipient", Recipient, each) for each in recipient or ()]
    with options.opened(stack, cluster) as project:
        typer.echo(backup.backup(project, to, recipients))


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
    from talostack.cli.reporters import Terminal

    with options.opened(stack, cluster, repair=not dry_run) as project:
        restore.restore(project, Terminal(yes), file, identity or [], dry_run=dry_run)
        if not dry_run:
            update = "talostack converge" if project.files else "pulumi up"
            typer.echo(f"The backup is restored. Run `{update}` to take the new control planes into the state.")


def recover(
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE]", help="A backup's path, or its s3:// URL. Without one, the state's secrets do."
        ),
    ] = None,
    identity: Identities = None,
    cluster_is_down: Annotated[
        bool, typer.Option("--cluster-is-down", help="Go on without an answer from it, for a restore that follows.")
    ] = False,
    dry_run: DryRun = False,
    stack: Stack = None,
    _: Directory = None,
) -> None:
    """Bring an old state up to date, or rebuild a lost one from a backup. No machine is changed."""
    from talostack.backup.commands import recover
    from talostack.cli.reporters import Terminal

    with options.opened(stack, repair=not dry_run) as project:
        reporter = Terminal()
        reporter.ended(
            recover.recover(project, reporter, file, identity or [], dry_run=dry_run, is_down=cluster_is_down)
        )
