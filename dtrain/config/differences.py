"""The fields in which two jobs differ, named as `--set` names them."""

from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import Message

from dtrain.config.fields import Field

ABSENT = "(not set)"


def differences(old: Message, new: Message, prefix: str = "") -> Iterator[str]:
    """A line for each field, such as `updater.momentum: 0.9 -> 0.5`."""
    for field in old.DESCRIPTOR.fields:
        path = prefix + field.name
        before, after = getattr(old, field.name), getattr(new, field.name)
        if field.message_type and field.is_repeated:
            yield from _differing_blocks(path, before, after)
        elif field.message_type and (inner := list(differences(before, after, f"{path}."))):
            yield from inner
        elif (texts := (_text(old, field), _text(new, field)))[0] != texts[1]:
            yield f"{path}: {texts[0]} -> {texts[1]}"


def _differing_blocks(path: str, old: Sequence[Any], new: Sequence[Any]) -> Iterator[str]:
    before, after = _by_key(old), _by_key(new)
    for key in before | after:
        if key in before and key in after:
            yield from differences(before[key], after[key], f"{path}{key}.")
        else:
            yield f"{path}{key}: {'removed' if key in before else 'added'}"
    if [key for key in before if key in after] != [key for key in after if key in before]:
        yield f"{path}: in another order"


def _by_key(blocks: Sequence[Any]) -> dict[str, Message]:
    """Key each block by its name if that is unique, and otherwise by its position."""
    names = [getattr(block, "name", "") for block in blocks]
    keys = [f".{n}" if n and names.count(n) == 1 else f"[{i}]" for i, n in enumerate(names)]
    return dict(zip(keys, blocks, strict=True))


def _text(block: Message, field: Field) -> str:
    value = getattr(block, field.name)
    if field.is_repeated:
        return f"[{', '.join(_value_text(block, field, item) for item in value)}]"
    return _value_text(block, field, value) if block.HasField(field.name) else ABSENT


def _value_text(block: Message, field: Field, value: Any) -> str:
    if field.message_type:
        return "{}"
    alone = type(block)(**{field.name: [value] if field.is_repeated else value})
    return text_format.MessageToString(alone, as_one_line=True).partition(": ")[2]
