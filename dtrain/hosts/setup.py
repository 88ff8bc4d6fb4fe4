"""`dtrain hosts setup`: sends this dtrain and its dependencies into a venv on each host.

The packages come from the launcher, so a host needs neither pip nor a way to a package index.
"""

import json
import subprocess
import tarfile
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from dtrain.errors import InputError
from dtrain.hosts import installer
from dtrain.hosts.packages import Files, Packages
from dtrain.hosts.pool import LOGINS_AT_ONCE
from dtrain.hosts.starters import (
    explain,
    is_local,
    listed_hosts,
    python_script,
    shell_command,
    venv_of,
)
from dtrain.proto.cluster_pb2 import ClusterProto, HostProto
from dtrain.version import exact_version

SECONDS = 1800


def install_everywhere(
    cluster: ClusterProto,
    report: Callable[[str], None],
    extras: Sequence[str] = (),
    requirements: Sequence[Path] = (),
) -> None:
    hosts = [host for host in listed_hosts(cluster).values() if not is_local(cluster, host)]
    if not hosts:
        report("The cluster has no other host.")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(LOGINS_AT_ONCE) as pool:
        packages = Packages(Path(scratch), extras, requirements)

        def install(host: HostProto) -> str:
            try:
                report(f"{host.name}: {_install(cluster, host, packages)}")
            except InputError as error:
                return f"host {host.name}: {error}"
            return ""

        if problems := list(filter(None, pool.map(install, hosts))):
            raise InputError("\n".join(problems))


def _install(cluster: ClusterProto, host: HostProto, packages: Packages) -> str:
    venv = venv_of(host)
    facts = json.loads(_run_installer(cluster, host, [venv], {}))
    if tuple((platform := facts["platform"])["python"]) < (3, 11):
        raise InputError("its Python is older than 3.11. Set the host's `python` to a later one.")
    what = f"dtrain {exact_version()}"
    if packages.additions:
        what += f" with {', '.join(packages.additions)}"
    if (fingerprint := packages.fingerprint(platform)) == facts["fingerprint"]:
        return f"{what} is in {venv} already"
    _run_installer(cluster, host, [venv, fingerprint], packages.files(platform))
    replaced = ", in place of the earlier packages" if facts["fingerprint"] is not None else ""
    return f"installed {what} in {venv}{replaced}"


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
