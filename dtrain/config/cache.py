import os
from pathlib import Path


def cache_folder() -> Path:
    if folder := os.environ.get("DTRAIN_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dtrain")
