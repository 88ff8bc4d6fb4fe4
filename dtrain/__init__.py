"""Distributed parameter-server training. See docs/python.md for the names below."""

TYPE_CHECKING = False  # Importing `typing` would cost every process that starts.
if TYPE_CHECKING:
    from dtrain import nn
    from dtrain.api.launch import Run, launch
    from dtrain.api.net import Net, load
    from dtrain.errors import DtrainError, InputError, RunError
    from dtrain.user.contracts import (
        Algorithm,
        Call,
        Initialiser,
        Layer,
        Loss,
        Schedule,
        Updater,
        register,
    )
    from dtrain.version import VERSION as __version__

__all__ = [
    "Algorithm",
    "Call",
    "DtrainError",
    "Initialiser",
    "InputError",
    "Layer",
    "Loss",
    "Net",
    "Run",
    "RunError",
    "Schedule",
    "Updater",
    "__version__",
    "launch",
    "load",
    "nn",
    "register",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use: every worker, server and agent imports this package."""
        from importlib import import_module

        if name == "nn":
            return import_module("dtrain.nn")
        if name == "__version__":
            return import_module("dtrain.version").VERSION
        if name in __all__:
            for home in "errors", "user.contracts", "api.net", "api.launch":  # Cheapest first.
                if hasattr(module := import_module(f"dtrain.{home}"), name):
                    return getattr(module, name)
        raise AttributeError(f"module 'dtrain' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
