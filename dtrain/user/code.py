"""Loads a job's Python files, and makes the classes in them with their settings."""

import hashlib
import inspect
import json
import linecache
import site
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numpy as np

from dtrain.config.paths import missing_path
from dtrain.errors import InputError, suggest
from dtrain.proto.job_pb2 import JobProto
from dtrain.proto.user_pb2 import SettingProto
from dtrain.user.calling import guarded
from dtrain.user.contracts import Call, Floats, Layer, function_name, registered_name

T = TypeVar("T")
Settings = Iterable[SettingProto]
Sources = Mapping[str, bytes]  # The content of user_code files, by the path that the job gives.


@dataclass(frozen=True, eq=False)
class UserCode:
    """The classes and functions that one job's files define."""

    sources: Sources = field(default_factory=dict)
    classes: Mapping[str, type] = field(default_factory=dict)
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    shared: Mapping[str, Any] = field(default_factory=dict)  # The job's own settings.

    def find(self, name: str, *bases: type) -> type:
        wanted = " or ".join(f"dtrain.{base.__name__}" for base in bases)
        if not name:
            raise InputError(f"it names no user code. Give the registered name of a {wanted}.")
        if name not in self.classes:
            fitting = [other for other, kind in self.classes.items() if issubclass(kind, bases)]
            hint = suggest(name, fitting) if fitting else f'Add @dtrain.register("{name}").'
            raise InputError(self._lacks(f'{wanted} registered as "{name}"', hint))
        if not issubclass(self.classes[name], bases):
            raise InputError(f'"{name}" is no {wanted}. Derive its class from that.')
        return self.classes[name]

    def make(self, name: str, base: type[T], settings: Settings) -> T:
        kind, own = self.find(name, base), read_settings(settings)
        if unknown := own.keys() - _keywords(kind, own):
            taken = inspect.signature(kind).parameters
            hint = suggest(min(unknown), taken) if taken else "Add it to the class's __init__."
            raise InputError(f'{kind.__name__} takes no setting "{min(unknown)}". {hint}')
        given = {**self.shared, **own}
        with guarded(f"{kind.__name__}.__init__", InputError):
            return cast("T", kind(**{key: given[key] for key in _keywords(kind, given)}))

    def callbacks(self, names: Mapping[str, str], settings: Settings) -> dict[str, Any]:
        """Named functions, each bound to those of the settings that it takes."""
        own, bound = read_settings(settings), {}
        given, unused = {**self.shared, **own}, set(own)
        for role, name in names.items():
            if name not in self.functions:
                hint = suggest(name, self.functions) if self.functions else "Define it there."
                raise InputError(self._lacks(f'function "{name}"', hint))
            taken = _keywords(self.functions[name], given)
            bound[role] = partial(self.functions[name], **{key: given[key] for key in taken})
            unused -= taken
        if unused:
            raise InputError(f'no callback takes the setting "{min(unused)}". Add it to one.')
        return bound

    def imported_files(self) -> list[str]:
        """The user's other Python files that these import at their top level, however deeply."""
        own_package = str(Path(__file__).parents[1])
        installed = sys.prefix, sys.base_prefix, site.getusersitepackages(), own_package
        modules = [_run(*each) for each in self.sources.items()]
        for module in modules:  # The list grows meanwhile.
            for value in list(vars(module).values()):
                if inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value):
                    home = inspect.getmodule(value)
                    path = Path(getattr(home, "__file__", None) or sys.prefix)
                    is_installed = any(map(path.is_relative_to, installed))
                    if home and home not in modules and not is_installed:
                        modules.append(home)
        return sorted({str(module.__file__) for module in modules} - self.sources.keys())

    def _lacks(self, what: str, hint: str) -> str:
        if not self.sources:
            return f'there is no {what}. Put it in a file, and add user_code: "FILE.py" to the job.'
        return f"there is no {what} in {' or '.join(self.sources)}. {hint}"


# Confs name user code in many places that never see the whole job. Each thread has its own job.
_CURRENT: ContextVar[UserCode] = ContextVar("user_code")
_IN_MEMORY: ContextVar[tuple[Any, ...]] = ContextVar("in_memory", default=())
_LOADING: ContextVar[tuple[bytes, ...]] = ContextVar("loading", default=())


def current() -> UserCode:
    return _CURRENT.get(UserCode())


def activate(job: JobProto, saved: Sources | None = None) -> None:
    """Run the job's files, unless this process already has, and look names up in them.

    A file whose content is `saved` from the start of the run is not read again.
    """
    saved = saved or {}
    sources = {path: saved[path] if path in saved else _read(path) for path in job.user_code}
    classes: dict[str, type] = {}
    functions: dict[str, Callable[..., Any]] = {}
    for path, source in sources.items():
        for name, value in vars(_run(path, source)).items():
            if user_type := registered_name(value):
                if classes.setdefault(user_type, value) is not value:
                    raise InputError(f'{path}: a second class is registered as "{user_type}".')
            elif callable(value) and not isinstance(value, type):
                functions[name] = value
    for value in _IN_MEMORY.get():
        if user_type := registered_name(value):
            classes[user_type] = value
        else:
            functions[function_name(value)] = value
    _CURRENT.set(UserCode(sources, classes, functions, read_settings(job.setting)))


@contextmanager
def own_scope(user_objects: Iterable[Any] = ()) -> Iterator[None]:
    """Build a net of this process without disturbing a job whose user code may be the caller.

    `user_objects` are classes and functions that the net uses, and that need be in no file.
    """
    token, outer = _IN_MEMORY.set(tuple(user_objects)), current()
    try:
        yield
    finally:
        _IN_MEMORY.reset(token)
        _CURRENT.set(outer)


def read_settings(settings: Settings) -> dict[str, Any]:
    values = {}
    for setting in settings:
        if setting.name in values:
            raise InputError(f'the setting "{setting.name}" is given twice. Keep one.')
        try:
            values[setting.name] = json.loads(setting.value)
        except (ValueError, RecursionError):
            values[setting.name] = setting.value
    return values


def _keywords(function: Callable[..., Any], offered: Iterable[str]) -> set[str]:
    """Those of the offered keywords that the function takes."""
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return set(offered)
    return set(offered) & parameters.keys()


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        raise InputError(f"user_code: {missing_path(Path(path))}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"user_code: cannot read {path!r} as a Python file: {error}.") from None


@lru_cache(maxsize=64)
def _run(path: str, source: bytes) -> ModuleType:
    """Keyed by content, so that a notebook sees an edit. No bytecode is left beside the file."""
    if source in _LOADING.get():
        raise InputError(
            f"{path} starts a job whose user code it is. Put that part under "
            '`if __name__ == "__main__":`.'
        )
    module = ModuleType(f"dtrain_user_code_{hashlib.sha256(source).hexdigest()[:16]}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # Where dataclasses and `inspect` look for it.
    # Tracebacks show the lines that ran, even where the file is absent or has changed.
    lines = source.decode(errors="replace").splitlines(keepends=True)
    linecache.cache[path] = len(source), None, lines, path
    token = _LOADING.set((*_LOADING.get(), source))
    try:
        with guarded(f"loading {path}", InputError):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    finally:
        _LOADING.reset(token)
    return module


class Callbacks(Layer):
    """A user layer made of functions. If one is missing or returns None, the source passes."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        self.functions = functions

    def setup(self, *shapes: tuple[int, ...]) -> Any:
        return self._call("setup", *shapes)

    def reshape(self, *shapes: tuple[int, ...]) -> Any:
        return self._call("reshape", *shapes)

    def forward(self, call: Call, *inputs: Floats) -> Any:
        output = self._call("forward", call, *inputs)
        return inputs[0] if output is None else output

    def backward(self, call: Call, gradient: Floats) -> Any:
        gradients = self._call("backward", call, gradient)
        return (gradient, *map(np.zeros_like, call.inputs[1:])) if gradients is None else gradients

    def _call(self, role: str, *arguments: Any) -> Any:
        return self.functions[role](*arguments) if role in self.functions else None
