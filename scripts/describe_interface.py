"""Print the interface of the installed dtrain as JSON: commands, conf fields and Python names.

Each entry has a key, whose words lead from the outermost thing to the innermost, and properties.
A property that is a list holds things that work, and may grow. Any other must stay as it is.
"""

import dataclasses
import inspect
import json
import re
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import click
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto

import dtrain
from dtrain.cli.main import dtrain as root_command
from dtrain.proto.cluster_pb2 import ClusterProto
from dtrain.proto.job_pb2 import JobProto

Interface = dict[str, dict[str, Any]]
Entries = Iterator[tuple[str, dict[str, Any]]]

BINARY_OPERATORS = "add", "sub", "mul", "truediv", "pow"
SPECIAL_METHODS = {
    *(f"__{side}{name}__" for name in BINARY_OPERATORS for side in ("", "r")),
    *("__neg__", "__abs__"),
}
MADE_ONLY_BY_DTRAIN = dtrain.nn.Tensor, dtrain.Call  # So their constructors are internal.


def command_entries(key: str, command: click.Command) -> Entries:
    yield key, {}
    arguments = [param for param in command.params if isinstance(param, click.Argument)]
    for param in command.params:
        info = param.to_info_dict()
        properties = {"required": True} if param.required else {"default": repr(info["default"])}
        properties |= {"values": param.nargs, "repeats": param.multiple}
        if isinstance(param.type, click.Choice):
            properties["choices"] = sorted(param.type.choices)
        if isinstance(param, click.Option):
            for flag in (*param.opts, *param.secondary_opts):
                yield f"{key} {flag}", properties | {"values": 0 if param.is_flag else param.nargs}
        else:
            name = "_".join(re.findall(r"\w+", param.human_readable_name))
            yield f"{key} {name}", properties | {"position": arguments.index(param)}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_entries(f"{key} {name}", command.get_command(context, name))


def field_entries(key: str, message: Descriptor, outer: tuple[Descriptor, ...] = ()) -> Entries:
    """Fields go by their paths, since no conf holds the name of a message."""
    for field in message.fields:
        kind = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        properties = {"type": kind, "repeats": field.is_repeated}
        if field.is_required:
            properties["required"] = True
        elif not field.is_repeated and not field.message_type:
            default = field.default_value
            enum = field.enum_type
            properties["default"] = enum.values_by_number[default].name if enum else repr(default)
        if field.enum_type:
            properties["choices"] = sorted(field.enum_type.values_by_name)
        yield f"{key} {field.name}", properties
        if field.message_type and field.message_type not in (*outer, message):
            yield from field_entries(f"{key} {field.name}", field.message_type, (*outer, message))


def signature_entries(key: str, function: Callable[..., Any]) -> Entries:
    for position, param in enumerate(inspect.signature(function).parameters.values()):
        at = f"position {position}"
        name, passed_by = {
            param.POSITIONAL_ONLY: (f"#{position}", [at]),
            param.POSITIONAL_OR_KEYWORD: (param.name, [at, "name"]),
            param.VAR_POSITIONAL: ("*", [at]),
            param.KEYWORD_ONLY: (param.name, ["name"]),
            param.VAR_KEYWORD: ("**", ["name"]),
        }[param.kind]
        properties: dict[str, Any] = {"passed by": passed_by}
        if param.default is not param.empty:
            properties["default"] = repr(param.default)
        elif not name.startswith("*"):
            properties["required"] = True
        yield f"{key} ({name})", properties


def class_entries(key: str, kind: type) -> Entries:
    bases = [base for base in kind.__mro__[1:] if base.__name__ in (*dtrain.__all__, "Exception")]
    yield key, {"kind": "class", "bases": [base.__name__ for base in bases]}
    if inspect.isfunction(kind.__init__) and kind not in MADE_ONLY_BY_DTRAIN:
        yield from signature_entries(key, kind)
    names = set(dir(kind)) - set(dir(Exception))
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    names |= {field.name for field in fields}
    if kind is dtrain.Net:  # Its constructor sets some attributes.
        names |= set(vars(dtrain.Net(dtrain.nn.linear(dtrain.nn.input(1), 1))))
    for name in sorted(names):
        if name.startswith("_") and name not in SPECIAL_METHODS:
            continue
        member = getattr(kind, name, None)
        if callable(member):
            yield f"{key} {name}", {"kind": "method"}
            yield from signature_entries(f"{key} {name}", member)
        elif isinstance(member, int | tuple | dict):
            yield f"{key} {name}", {"kind": "attribute", "default": repr(member)}
        else:
            yield f"{key} {name}", {"kind": "attribute"}


def module_entries(key: str, module: ModuleType) -> Entries:
    yield key, {"kind": "module"}
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            yield from module_entries(f"{key} {name}", thing)
        elif inspect.isclass(thing):
            yield from class_entries(f"{key} {name}", thing)
        elif callable(thing):
            yield f"{key} {name}", {"kind": "function"}
            yield from signature_entries(f"{key} {name}", thing)
        else:
            yield f"{key} {name}", {"kind": "attribute"}


def describe() -> Interface:
    return {
        **dict(command_entries("dtrain", root_command)),
        "job.conf": {},
        **dict(field_entries("job.conf", JobProto.DESCRIPTOR)),
        "cluster.conf": {},
        **dict(field_entries("cluster.conf", ClusterProto.DESCRIPTOR)),
        **dict(module_entries("python", dtrain)),
    }


def breaks(old: Interface, new: Interface) -> list[str]:
    """What a program or a conf that was written for the old interface could fail on."""
    found = [f"{key}: removed" for key in old if key not in new]
    for key, properties in new.items():
        was_required = old.get(key, {}).get("required")
        if properties.get("required") and not was_required and key.rpartition(" ")[0] in old:
            found.append(f"{key}: now required")
        for name, before in old.get(key, {}).items():
            now = properties.get(name)
            if isinstance(before, list):
                # An argument that no longer has choices takes anything.
                lost = [item for item in before if item not in (before if now is None else now)]
                found += [f"{key}: {name} lost {item}" for item in lost]
            elif name != "required" and now != before:
                found.append(f"{key}: {name} was {before}, is {now}")
    return found


if __name__ == "__main__":
    lines = [f"{json.dumps(key)}: {json.dumps(entry)}" for key, entry in describe().items()]
    print("{\n" + ",\n".join(lines) + "\n}")
