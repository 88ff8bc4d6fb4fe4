"""The host's half of `dtrain hosts setup`. Python runs it from standard input: VENV [unpack].

It prints what the host is like or, with `unpack`, makes the venv from the tar stream that follows.
"""

import json
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
import venv
from pathlib import Path
from typing import Any

MARK = "dtrain installer: "


def platform_facts() -> "dict[str, Any]":
    libc = platform.libc_ver()[1] or "0.0"
    return {
        "python": list(sys.version_info[:2]),
        "machine": platform.machine(),
        "libc": [int(part) for part in libc.split(".")[:2]],
    }


def unpack(folder: Path) -> None:
    """The venv takes its name only when it works, since hosts may share a home folder."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".partial-", dir=folder.parent))
    try:
        venv.create(draft, symlinks=True)
        (packages,) = draft.glob("lib/python*/site-packages")
        with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as tar:
            for member in tar:
                if source := tar.extractfile(member):
                    (path := packages / member.name).parent.mkdir(parents=True, exist_ok=True)
                    with path.open("wb") as file:
                        shutil.copyfileobj(source, file)
        trial = "import dtrain.cluster.agent, dtrain.runtime.member, numba"
        if subprocess.call([draft / "bin" / "python", "-P", "-c", trial]):
            sys.exit(1)
        if not folder.exists():
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


if __name__ == "__main__":
    place = Path(sys.argv[1]).expanduser()
    if sys.argv[2:]:
        unpack(place)
    print(MARK + json.dumps({"is_installed": place.exists(), "platform": platform_facts()}))
