"""Flat dataclasses to and from the protobuf messages that have the same field names.

An enum field holds the lower-case end of its value's name: `DEVICE_KIND_CPU` is "cpu".
"""

from functools import cache
from typing import Any, TypeVar

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

Record = TypeVar("Record")
M = TypeVar("M", bound=Message)


@cache
def _enum_words(message: Descriptor) -> dict[str, dict[int, str]]:
    """For each field, the word for each enum number; empty for a field that is no enum."""
    words: dict[str, dict[int, str]] = {}
    for field in message.fields:
        values = field.enum_type.values if field.enum_type else ()
        prefix = values[0].name.removesuffix("UNSPECIFIED") if values else ""
        words[field.name] = {value.number: value.name.removeprefix(prefix).lower() for value in values}
    return words


def to_message(record: object, message_type: type[M]) -> M:
    values = {}
    descriptor: Any = message_type.DESCRIPTOR
    for name, words in _enum_words(descriptor).items():
        value = getattr(record, name)
        values[name] = next(number for number, word in words.items() if word == value) if words else value
    return message_type(**values)


def from_message(message: Message, record_type: type[Record]) -> Record:
    """An enum number that this version does not know reads as "unspecified"."""
    values = {}
    descriptor: Any = message.DESCRIPTOR
    for name, words in _enum_words(descriptor).items():
        value = getattr(message, name)
        values[name] = words.get(value, words[0]) if words else value
    return record_type(**values)
