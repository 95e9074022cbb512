"""Where backups go. S3 is tested in the lab."""

import os
import subprocess

import pytest

from talostack.backup.client import stores
from talostack.errors import TalostackError
from talostack.spec import backup_places, checks
from talostack.spec.parse import parse
from unit.declarations import SMALLEST


def test_a_file_has_no_name_until_it_is_whole_and_a_failed_one_leaves_nothing(tmp_path):
    store = stores.at(str(tmp_path / "new/folder"))
    with store.drafting("whole") as draft:
        draft.write(b"content")
        assert "whole" not in store.names()
    with pytest.raises(TalostackError, match="its check"), store.drafting("broken"):
        raise TalostackError("It failed its check.")
    assert store.names() == ["whole"]
    with stores.reading(store.location("whole")) as file:
        assert file.read() == b"content"


def test_git_ignores_the_commands_own_folder_and_no_other(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    for folder in (stores.OWN_FOLDER, "mine"):
        with stores.at(str(tmp_path / folder)).drafting("file"):
            pass
    seen = subprocess.check_output(["git", "status", "--short", "--untracked-files=all"], cwd=tmp_path, text=True)
    assert seen == "?? mine/file\n"


def test_the_draft_of_a_killed_run_goes_a_day_later(tmp_path):
    old, recent, other = (tmp_path / name for name in (".a.talostack-partial", ".b.talostack-partial", ".c"))
    for file in (old, recent, other):
        file.touch()
    for file in (old, other):
        os.utime(file, (0, 0))
    with stores.at(str(tmp_path)).drafting("new"):
        assert [file.exists() for file in (old, recent, other)] == [False, True, True]


def test_a_place_that_is_no_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TalostackError, match=r"No backup can be written to .*file"):
        stores.at(str(tmp_path / "file")).drafting("new").__enter__()


@pytest.mark.parametrize(
    ("location", "place"),
    [
        ("name", "."),
        ("/a/b/name", "/a/b"),
        ("s3://bucket/name", "s3://bucket/"),
        ("S3://bucket/a/b/name?endpoint=http://host/x&region=r", "s3://bucket/a/b/?endpoint=http://host/x&region=r"),
    ],
)
def test_a_location_is_a_place_and_a_name(location, place):
    assert backup_places.split(location) == (place, "name")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"backup": {"to": "gs://bucket"}}, "backup.to: it is a URL, but not s3://"),
        ({"backup": {"to": "s3://key:hunter2@bucket"}}, "backup.to: it is a URL, but not s3://"),
        ({"backup": {"to": "s3://bucket?secret=hunter2"}}, "backup.to: after the ? it may only set"),
        ({"backup": {"to": "s3://bucket?endpoint=https://key:hunter2@host"}}, "backup.to: its endpoint"),
        ({"backup": {"recipients": ["AGE-SECRET-KEY-1hunter2"]}}, "backup.recipients[0]: it is a private key"),
        ({"backup": {"recipients": ["age1hunter2"]}}, "backup.recipients[0]: it is not a public key"),
        ({"backup": {"to": "here", "keep": 0}}, "backup.keep"),
        ({"backup": {"every": "1h"}}, "backup.to: it is missing, and backup.every needs it"),
        ({"rollout": {"backup": True}}, "backup.to: it is missing, and rollout.backup needs it"),
    ],
)
def test_bad_settings_are_named_and_never_quoted(given, words):
    (problem,) = map(str, checks.check(parse(SMALLEST | given, "prod")))
    assert words in problem
    assert "hunter2" not in problem
