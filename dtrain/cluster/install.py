"""`dtrain hosts setup`: sends this dtrain and its dependencies into a venv on each host.

The packages come from the launcher, so a host needs neither pip nor a way to a package index.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from dtrain.cluster import installer
from dtrain.cluster.errands import exact_version
from dtrain.cluster.fleet import LOGINS_AT_ONCE
from dtrain.cluster.starters import (
    explain,
    is_local,
    listed_hosts,
    python_script,
    shell_command,
    venv_of,
)
from dtrain.errors import InputError
from dtrain.proto.cluster_pb2 import ClusterProto, HostProto

SECONDS = 1800
Files = dict[str, Path]  # By their place in site-packages.


def install_everywhere(cluster: ClusterProto, report: Callable[[str], None]) -> None:
    hosts = [host for host in listed_hosts(cluster).values() if not is_local(cluster, host)]
    if not hosts:
        report("The cluster has no other host.")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(LOGINS_AT_ONCE) as pool:
        supply = _Supply(Path(scratch))

        def install(host: HostProto) -> str:
            try:
                report(f"{host.name}: {_install(cluster, host, supply)}")
            except InputError as error:
                return f"host {host.name}: {error}"
            return ""

        if problems := list(filter(None, pool.map(install, hosts))):
            raise InputError("\n".join(problems))


def _install(cluster: ClusterProto, host: HostProto, supply: "_Supply") -> str:
    venv = venv_of(host)
    facts = json.loads(_run_installer(cluster, host, [venv], {}))
    if facts["is_installed"]:
        return f"dtrain {exact_version()} is in {venv} already"
    if tuple(facts["platform"]["python"]) < (3, 11):
        raise InputError("its Python is older than 3.11. Set the host's `python` to a later one.")
    _run_installer(cluster, host, [venv, "unpack"], supply.files_for(facts["platform"]))
    return f"installed dtrain {exact_version()} in {venv}"


def _run_installer(cluster: ClusterProto, host: HostProto, words: list[str], files: Files) -> str:
    source = Path(installer.__file__).read_bytes()
    loader = f"import sys; exec(sys.stdin.buffer.read({len(source)}))"
    script = python_script([host.python or "python3"], ["-I", "-c", loader, *words])
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        with subprocess.Popen(
            shell_command(cluster, host, script),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
        ) as process:
            assert process.stdin
            (deadline := threading.Timer(SECONDS, process.kill)).start()
            try:
                with suppress(BrokenPipeError), process.stdin:
                    process.stdin.write(source)
                    with tarfile.open(fileobj=process.stdin, mode="w|", dereference=True) as tar:
                        for name, path in files.items():
                            tar.add(path, name, recursive=False)
                process.wait()
            finally:
                deadline.cancel()
        output.seek(0)
        lines = output.read().splitlines()
    results = [line.partition(installer.MARK)[2] for line in lines if installer.MARK in line]
    if process.returncode or not results:
        raise InputError(f"{explain(list(filter(None, lines))) or 'it gave no answer'}.")
    return results[-1]


class _Supply:
    def __init__(self, scratch: Path) -> None:
        self.scratch, self.lock = scratch, threading.Lock()
        self.packages = dict(_dependencies("dtrain"))

    def files_for(self, platform: dict[str, Any]) -> Files:
        """Our own files if they fit that platform, or else the same releases built for it."""
        own = installer.platform_facts()
        ours = _files_under(Path(__file__).parents[1], "dtrain/")
        if platform | {"libc": own["libc"]} == own and platform["libc"] >= own["libc"]:
            return ours | {
                str(file): Path(str(file.locate()))
                for package in self.packages.values()
                for file in package.files or ()
                if ".." not in file.parts and file.suffix != ".pyc"
            }
        with self.lock:
            return ours | _files_under(self._download(platform), "")

    def _download(self, platform: dict[str, Any]) -> Path:
        python, (major, minor) = ".".join(map(str, platform["python"])), platform["libc"]
        folder = self.scratch / f"{python}-{platform['machine']}-{major}.{minor}"
        if folder.exists():
            return folder
        tags = ["manylinux2014", *(f"manylinux_{major}_{n}" for n in range(minor, 16, -1))]
        command = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--quiet"]
        command += ["--only-binary=:all:", f"--target={folder}", f"--python-version={python}"]
        command += [f"--platform={tag}_{platform['machine']}" for tag in tags]
        command += [f"{name}=={package.version}" for name, package in self.packages.items()]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise InputError(
                f"pip finds no packages for its Python {python} on {platform['machine']}: "
                f"{done.stderr.strip().splitlines()[-1]}. Install dtrain there yourself, and set "
                "the host's `python`."
            )
        return folder


def _dependencies(name: str) -> Iterator[tuple[str, metadata.Distribution]]:
    for text in metadata.requires(name) or ():
        requirement = Requirement(text)
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            package = metadata.distribution(requirement.name)
            yield package.name, package
            yield from _dependencies(requirement.name)


def _files_under(folder: Path, prefix: str) -> Files:
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {f"{prefix}{path.relative_to(folder)}": path for path in paths}
