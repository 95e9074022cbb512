"""Opening the backup that a user names."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from talostack.backup.client import age, backup_file, backup_store
from talostack.errors import BadInput, TalostackError
from talostack.project.files import read_text
from talostack.project.folder import Project
from talostack.spec.problems import Invalid


def read(
    project: Project, location: str, identity_files: Sequence[Path], snapshot: IO[bytes] | None = None
) -> backup_file.Contents:
    """From a path or an s3:// URL, with every byte checked. `snapshot` gets etcd's."""
    keys = age.Keys.of(project.engine.environment, [each for path in identity_files for each in _identities(path)])
    try:
        with backup_store.reading(location) as sealed:
            return backup_file.read(sealed, keys, snapshot)
    except Invalid as invalid:
        raise BadInput(f"The backup: {invalid.cause}. {invalid.fix}.") from None
    except age.Unreadable as cause:
        raise BadInput(f"{location} cannot be used: {cause}. Nothing was changed.") from None
    except TalostackError as error:
        raise BadInput(str(error)) from None


def _identities(path: Path) -> list[Any]:
    try:
        return age.identities(read_text(path))
    except age.Unreadable as cause:
        raise BadInput(f"--identity: {path}: {cause}. Give the file that age-keygen wrote.") from None
