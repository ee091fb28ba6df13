"""Flat dataclasses to and from the protobuf messages that have the same field names.

An enum field holds the lower-case end of its value's name: `DEVICE_KIND_CPU` is "cpu". A timestamp is
seconds since the Unix epoch, and a field that can be unset is None when it is.
"""

from functools import cache
from typing import Any, TypeVar

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

Record = TypeVar("Record")
M = TypeVar("M", bound=Message)


@cache
def _enum_words(message: Descriptor) -> dict[str, dict[int, str]]:
    """Return, for each field, the word for each of its enum numbers. Other fields map to an empty dict."""
    words: dict[str, dict[int, str]] = {}
    for field in message.fields:
        values = field.enum_type.values if field.enum_type else ()
        prefix = values[0].name.removesuffix("UNSPECIFIED") if values else ""
        words[field.name] = {value.number: value.name.removeprefix(prefix).lower() for value in values}
    return words


@cache
def _may_be_unset(message: Descriptor) -> dict[str, bool]:
    """Return, for each field that can be unset, whether it is a timestamp."""
    return {field.name: field.message_type is not None for field in message.fields if field.has_presence}


def timestamp(unix_s: float | None) -> Timestamp | None:
    if unix_s is None:
        return None
    fill_timestamp(message := Timestamp(), unix_s)
    return message


def fill_timestamp(message: Timestamp, unix_s: float) -> None:
    message.seconds, message.nanos = int(unix_s), int(unix_s % 1 * 1e9)


def to_message(record: object, message_type: type[M]) -> M:
    values: dict[str, Any] = {}
    descriptor: Any = message_type.DESCRIPTOR
    for name, words in _enum_words(descriptor).items():
        value = getattr(record, name)
        values[name] = next(number for number, word in words.items() if word == value) if words else value
    for name, is_timestamp in _may_be_unset(descriptor).items():
        if is_timestamp:
            values[name] = timestamp(values[name])
    return message_type(**values)


def from_message(message: Message, record_type: type[Record]) -> Record:
    """Build a dataclass from a message. An enum number unknown to this version reads as `unspecified`."""
    values: dict[str, Any] = {}
    descriptor: Any = message.DESCRIPTOR
    for name, words in _enum_words(descriptor).items():
        value = getattr(message, name)
        values[name] = words.get(value, words[0]) if words else value
    for name, is_timestamp in _may_be_unset(descriptor).items():
        if not message.HasField(name):
            values[name] = None
        elif is_timestamp:
            values[name] = values[name].seconds + values[name].nanos / 1e9
    return record_type(**values)
