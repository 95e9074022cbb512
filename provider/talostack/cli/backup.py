"""backup, restore and recover."""

from typing import Annotated

import typer

from talostack.cli import options
from talostack.cli.options import DryRun, Identities, Stack, Target, Yes
from talostack.cli.reporters import Terminal
from talostack.project.files import checked
from talostack.spec.cluster import Place, Recipient

To = Annotated[
    str | None,
    typer.Option(metavar="FOLDER|s3://...", help="Where to write. Default: backup.to, or .talostack-backups."),
]
Recipients = Annotated[
    list[str] | None, typer.Option("--recipient", "-r", metavar="KEY", help="A public key. Default: backup.recipients.")
]
File = Annotated[str, typer.Argument(metavar="FILE", help="A backup's path or s3:// URL.")]
OptionalFile = Annotated[
    str | None, typer.Argument(metavar="[FILE]", help="A backup's path or s3:// URL. Default: use the state's secrets.")
]
IsDown = Annotated[bool, typer.Option("--cluster-is-down", help="Accept an unreachable cluster, to restore it next.")]


def backup(target: Target, to: To = None, recipient: Recipients = None) -> None:
    """Write etcd, the secrets and the declaration to one encrypted file, and print its location."""
    from talostack.backup.commands import backup

    to = None if to is None else checked("--to", Place, to)
    recipients = [checked("--recipient", Recipient, each) for each in recipient or ()]
    with options.opened(target) as project:
        typer.echo(backup.backup(project, to, recipients))


def restore(target: Target, file: File, identity: Identities = None, dry_run: DryRun = False, yes: Yes = False) -> None:
    """Restore a cluster that has lost etcd's quorum from a backup, after a confirmation."""
    from talostack.backup.commands import restore

    with options.opened(target, repair=not dry_run) as project:
        restore.restore(project, Terminal(yes), file, identity or [], dry_run=dry_run)
        if not dry_run:
            update = "talostack converge" if project.files else "pulumi up"
            typer.echo(f"The backup is restored. Run `{update}` to take the new control planes into the state.")


def recover(
    file: OptionalFile = None,
    identity: Identities = None,
    cluster_is_down: IsDown = False,
    dry_run: DryRun = False,
    stack: Stack = None,
) -> None:
    """Bring an old state up to date, or rebuild a lost one from a backup. No machine is changed."""
    from talostack.backup.commands import recover

    reporter = Terminal()
    with options.opened(Target(stack), repair=not dry_run) as project:
        result = recover.recover(project, reporter, file, identity or [], dry_run=dry_run, is_down=cluster_is_down)
    reporter.ended(result)
