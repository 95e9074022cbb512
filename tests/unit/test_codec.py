import traceback
from dataclasses import dataclass, field

import pytest

from talostack import codec


@dataclass(frozen=True)
class Limits:
    seconds: int
    is_strict: bool = field(default=False, metadata=codec.key("strict"))


@dataclass(frozen=True)
class Settings(codec.Flat):
    name: str
    limits: Limits = field(metadata=codec.INLINE)


@dataclass(frozen=True)
class Open(codec.Flat):
    name: str
    more: dict[str, str] = field(default_factory=dict, metadata=codec.INLINE)


@dataclass(frozen=True)
class Task:
    settings: Settings
    others: tuple[Open, ...] = ()


TASK = Task(Settings("a", Limits(5, is_strict=True)), (Open("b", {"colour": "red"}),))
TEXT = '{"format":1,"others":[{"colour":"red","name":"b"}],"settings":{"name":"a","seconds":5,"strict":true}}'


def test_fields_are_stored_under_their_keys_and_inline_ones_flat():
    assert codec.encode(TASK) == TEXT
    assert codec.decode(Task, TEXT) == TASK


def test_an_unknown_key_is_ignored():
    assert codec.decode(Limits, '{"format":1,"seconds":5,"is_strict":true}') == Limits(5)


def test_a_newer_format_is_refused_with_the_fix():
    with pytest.raises(codec.NewerFormat, match="Update the provider"):
        codec.decode(Task, TEXT.replace('"format":1', '"format":2'))


@pytest.mark.parametrize(
    "text", ["", '{"hunter2', '"hunter2"', "null", '{"other":"hunter2"}', TEXT.replace("5", '"hunter2"')]
)
def test_a_text_that_is_no_record_is_an_error_that_quotes_no_value(text):
    with pytest.raises(codec.BadRecord, match="A stored Task") as raised:
        codec.decode(Task, text)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_the_format_is_not_one_of_a_records_further_keys():
    assert codec.decode(Open, codec.encode(Open("b"))) == Open("b")


def test_a_field_can_be_left_out_while_it_is_empty():
    @dataclass(frozen=True)
    class Newer:
        names: list[str] = field(default_factory=list, metadata=codec.OMIT_EMPTY)

    assert codec.encode(Newer()) == '{"format":1}'
    assert codec.decode(Newer, codec.encode(Newer(["a"]))) == Newer(["a"])
