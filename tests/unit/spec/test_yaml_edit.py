import pytest

from talostack.spec.problems import Invalid
from talostack.spec.yaml_edit import with_value

NEW = 'backend: "s3://b"'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", f"state:\n  {NEW}\n"),
        ("# only words", f"# only words\nstate:\n  {NEW}\n"),
        ("a: 1.10  # é€😀\n\n# state:\n", f"a: 1.10  # é€😀\n\n# state:\nstate:\n  {NEW}\n"),
        ("a: 1\r\nb: 2", f"a: 1\r\nb: 2\r\nstate:\r\n  {NEW}\r\n"),
        ("---\n  a: 1\n...\n", f"---\n  a: 1\n  state:\n    {NEW}\n...\n"),
        ("a: 1\n---\n", f"a: 1\nstate:\n  {NEW}\n---\n"),
        ("state:  # why\na: 1\n", f"state:  # why\n  {NEW}\na: 1\n"),
        ("state: ~\na: 1\n", f"state: \n  {NEW}\na: 1\n"),
        ("state:\n    # key\n    passphrase: x\n", f"state:\n    {NEW}\n    # key\n    passphrase: x\n"),
        ("a: é😀\r\nstate:\r\n  backend: old  # why\r\nb: 1\r\n", f"a: é😀\r\nstate:\r\n  {NEW}  # why\r\nb: 1\r\n"),
        ("state:\n  backend:\n  b: 1\n", f"state:\n  {NEW}\n  b: 1\n"),
        ("state:\n  backend: >-\n    old\nb: 1\n", f"state:\n  {NEW}\nb: 1\n"),
        ("state: {}\n", f"state: {{{NEW}}}\n"),
        ("state: {b: 1}\n", f"state: {{{NEW}, b: 1}}\n"),
        ('{"a": 1}', f'{{state: {{{NEW}}}, "a": 1}}'),
        ('{"state": null}', f"{{state: {{{NEW}}}}}"),
    ],
)
def test_a_value_is_set_and_all_else_stays(before, after):
    assert with_value(before, "state", "backend", "s3://b") == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a: 1\n", "a: 1\n"),
        ("state:\r\n  backend: x\r\n  b: 1\r\n", "state:\r\n  b: 1\r\n"),
        ("state:\n  backend: x  # why\na: 1\n", "state:\n  # why\na: 1\n"),
        ("state: {backend: x, b: 1}\n", "state: {b: 1}\n"),
        ("state: {b: 1, backend: x}\n", "state: {b: 1, }\n"),
    ],
)
def test_a_key_is_removed_and_all_else_stays(before, after):
    assert with_value(before, "state", "backend", None) == after


def test_a_value_is_never_read_as_yaml():
    assert with_value("", "a", "b", 'x" #\\: {y') == 'a:\n  b: "x\\" #\\\\: {y"\n'


@pytest.mark.parametrize(
    "text", ["a: &s {backend: x}\nstate: *s\n", "state:\n  backend: &b x\na: *b\n", "state:\n  <<: {backend: x}\n"]
)
def test_an_edit_that_would_change_more_or_less_is_refused(text):
    with pytest.raises(Invalid, match="cannot be edited in place"):
        with_value(text, "state", "backend", None)
