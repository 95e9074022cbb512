"""Where a release may write."""

import pytest

from talostack.adoption.commands import release
from talostack.errors import BadInput

OURS = {".gitignore": release._IGNORE_ALL}


def filled(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("files", [{}, OURS, OURS | {"secrets.yaml": "this cluster's", "kubeconfig": "half"}])
def test_an_empty_folder_or_an_earlier_try_will_do(tmp_path, files):
    release.require_room(filled(tmp_path, files), "this cluster's")


@pytest.mark.parametrize("files", [{".gitignore": "*"}, {"kubeconfig": ""}, OURS | {"secrets.yaml": "another's"}])
def test_no_other_file_is_overwritten(tmp_path, files):
    with pytest.raises(BadInput, match="is not empty"):
        release.require_room(filled(tmp_path, files), "this cluster's")
    with pytest.raises(BadInput, match="is not a folder"):
        release.require_room(tmp_path / next(iter(files)), "this cluster's")
