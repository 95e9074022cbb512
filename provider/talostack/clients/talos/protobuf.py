"""Protobuf's wire format, by field number. Talos publishes no Python classes, and a few fields are all that is read."""

from collections.abc import Iterator

_NUMBER, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Message:
    """An absent field reads as empty. Raises ValueError for bytes that are no such message."""

    def __init__(self, data: bytes) -> None:
        self._fields = list(_fields(data))

    def number(self, field: int) -> int:
        return next((value for key, value in reversed(self._fields) if key == field and isinstance(value, int)), 0)

    def each(self, field: int) -> list[bytes]:
        return [value for key, value in self._fields if key == field and isinstance(value, bytes)]

    def data(self, field: int) -> bytes:
        return (self.each(field) or [b""])[-1]

    def text(self, field: int) -> str:
        return self.data(field).decode(errors="replace")

    def part(self, field: int) -> "Message":
        return Message(self.data(field))

    def parts(self, field: int) -> list["Message"]:
        return [Message(value) for value in self.each(field)]


def encode(*values: str | int) -> bytes:
    """A message whose fields 1, 2, ... have these values."""
    data = b""
    for field, value in enumerate(values, 1):
        if isinstance(value, str):
            data += _varint(field << 3 | _SIZED) + _varint(len(value.encode())) + value.encode()
        else:
            data += _varint(field << 3 | _NUMBER) + _varint(value)
    return data


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    position = 0

    def varint() -> int:
        nonlocal position
        value = 0
        for index, byte in enumerate(data[position : position + 10]):
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                position += index + 1
                return value
        raise ValueError("a number has no end")

    while position < len(data):
        field, kind = divmod(varint(), 8)
        if kind == _NUMBER:
            yield field, varint()
            continue
        size = varint() if kind == _SIZED else _FIXED_SIZES.get(kind)
        if size is None or position + size > len(data):
            raise ValueError("a field is cut short, or of no known kind")
        yield field, data[position : position + size]
        position += size
