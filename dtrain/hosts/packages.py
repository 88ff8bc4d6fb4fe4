"""The packages that `dtrain hosts setup` sends to a host: the launcher's own, or pip's choice."""

import hashlib
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from dtrain.errors import InputError
from dtrain.hosts import installer, pip_for_host

Files = dict[str, Path]  # By their place in site-packages.
Platform = dict[str, Any]  # As `installer.platform_facts` gives it.
# Their packages need libraries outside site-packages, so a copy would not work.
SYSTEM_INSTALLERS = ("conda", "debian", "rpm")


class Packages:
    """dtrain and its dependencies, with these extras and what these requirements files name."""

    def __init__(self, scratch: Path, extras: Sequence[str], requirements: Sequence[Path]) -> None:
        known = metadata.metadata("dtrain").get_all("Provides-Extra") or []
        for extra in extras:
            if extra not in known:
                raise InputError(f'dtrain has no extra "{extra}". Choose from {", ".join(known)}.')
        self.scratch, self.extras, self.requirements = scratch, extras, requirements
        self.additions = [*extras, *map(str, requirements)]
        self._lock = threading.Lock()

    def fingerprint(self, platform: Platform) -> str:
        """Changes when the additions resolve to other files. Empty without additions."""
        if not self.additions:
            return ""
        records = sorted(self._download(platform).glob("*.dist-info/RECORD"))
        return hashlib.sha256(b"".join(path.read_bytes() for path in records)).hexdigest()

    def files(self, platform: Platform) -> Files:
        dtrain = _files_under(Path(__file__).parents[1], "dtrain/")
        installed = dict(_dependencies("dtrain"))
        if self.additions or not _fits(platform) or not all(map(_is_portable, installed.values())):
            return _files_under(self._download(platform), "") | dtrain
        return dtrain | {
            str(file): Path(str(file.locate()))
            for package in installed.values()
            for file in package.files or ()
            if ".." not in file.parts and file.suffix != ".pyc"
        }

    def _download(self, platform: Platform) -> Path:
        """A folder with the packages, resolved for that platform."""
        python, (major, minor) = ".".join(map(str, platform["python"])), platform["libc"]
        machine = platform["machine"]
        folder = self.scratch / f"{python}-{machine}-{major}.{minor}"
        tags = [*(f"manylinux_{major}_{n}" for n in range(minor, 16, -1)), "manylinux2014", "linux"]
        command = [sys.executable, "-P", pip_for_host.__file__, python, machine, "install"]
        command += ["--no-compile", "--quiet", "--disable-pip-version-check", "--only-binary=:all:"]
        command += [f"--target={folder}", f"--python-version={python}"]
        command += [f"--platform={tag}_{machine}" for tag in tags]
        command += [f"--requirement={path.absolute()}" for path in self.requirements]
        markers = {
            "python_full_version": python,
            "python_version": python.rpartition(".")[0],
            "platform_machine": machine,
        }
        command += map(str, _requirements("dtrain", self.extras, markers))
        with self._lock:
            if folder.exists():
                return folder
            # pip has no preferences, so first allow nothing newer than the launcher's releases.
            (ceilings := self.scratch / "constraints.txt").write_text(_no_newer_than_installed())
            for options in ([f"--constraint={ceilings}"], []):
                done = subprocess.run(
                    command + options, capture_output=True, text=True, errors="replace"
                )
                if not done.returncode:
                    return folder
        raise InputError(
            f"pip cannot get the packages for its Python {python} on {machine}: "
            f"{_cause(done.stderr)}. Each must have a wheel for that host. Or install dtrain there "
            "yourself, and set the host's `python`."
        )


def _cause(printed: str) -> str:
    lines = printed.strip().splitlines() or ["it gave no reason"]
    # These only list releases, or link to pip's manual.
    asides = ("(from versions:", "ResolutionImpossible", "Ignored the following")
    errors = [
        line.removeprefix("ERROR: ")
        for line in lines
        if line.startswith("ERROR: ") and not any(aside in line for aside in asides)
    ]
    return (errors or lines)[-1].rstrip(".")


def _fits(platform: Platform) -> bool:
    """Whether wheels that were installed here run there."""
    own = installer.platform_facts()
    return bool(
        platform["python"][:2] == own["python"][:2]
        and platform["machine"] == own["machine"]
        and platform["libc"] >= own["libc"]
    )


def _is_portable(package: metadata.Distribution) -> bool:
    origin = (package.read_text("INSTALLER") or "").strip()
    return bool(package.read_text("RECORD")) and origin not in SYSTEM_INSTALLERS


def _no_newer_than_installed() -> str:
    versions = {each.name: each.version for each in reversed(list(metadata.distributions()))}
    return "".join(f"{name}<={text.partition('+')[0]}\n" for name, text in versions.items() if name)


def _requirements(
    name: str, extras: Sequence[str], markers: dict[str, str]
) -> Iterator[Requirement]:
    """Those of an installed package that apply, without their markers."""
    for requirement in map(Requirement, metadata.requires(name) or ()):
        marker, requirement.marker = requirement.marker, None
        if not marker or any(marker.evaluate(markers | {"extra": each}) for each in ("", *extras)):
            yield requirement


def _dependencies(name: str) -> Iterator[tuple[str, metadata.Distribution]]:
    for requirement in _requirements(name, (), {}):
        package = metadata.distribution(requirement.name)
        yield package.name, package
        yield from _dependencies(requirement.name)


def _files_under(folder: Path, prefix: str) -> Files:
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {f"{prefix}{path.relative_to(folder)}": path for path in paths}
