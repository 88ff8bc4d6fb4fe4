"""The version of the release, and of the exact source."""

import hashlib
from functools import cache
from pathlib import Path

VERSION = "0.1.0"


@cache
def exact_version() -> str:
    """The version, with a hash of the source: every process must derive the same plan."""
    package, source = Path(__file__).parent, hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        source.update(path.read_bytes())
    return f"{VERSION}+{source.hexdigest()[:8]}"
