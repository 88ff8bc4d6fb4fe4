"""The README's first job on other Pythons and other releases, installed as a user would.

These need a package index, micromamba on the PATH, and a C compiler for packages that have no wheel
for the newest Python yet.
"""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.slow

CLONE = Path(__file__).parents[2]
PROJECT = tomllib.loads((CLONE / "pyproject.toml").read_text())["project"]


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def install(folder, *pins):
    """Installs dtrain into the Python in folder/env, and gives the command that runs it."""
    source = folder / "clone"  # pip leaves its build folder there.
    shutil.copytree(CLONE / "dtrain", source / "dtrain")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CLONE / name, source)
    pip = [folder / "env/bin/python", "-m", "pip", "install", "--no-compile"]
    run(*pip, source, *pins, cwd=folder)
    return folder / "env/bin/dtrain"


def install_on_conda(folder, python, *pins):
    run("micromamba", "create", "-y", "-p", folder / "env", "-c", "conda-forge", python, "pip")
    return install(folder, *pins)


def train_first_job(folder, dtrain, prefix=(), cluster="cluster.conf"):
    run(dtrain, "init", "demo", cwd=folder)
    launch = "launch", cluster, "job.conf", "--workspace", "run"
    printed = run(*prefix, dtrain, *launch, cwd=folder / "demo")
    assert float(printed.rpartition("accuracy ")[2].partition("%")[0]) > 80, printed
    assert "Warning" not in printed


@pytest.fixture(scope="module")
def newest(tmp_path_factory):
    return install_on_conda(tmp_path_factory.mktemp("newest"), "python")


def test_the_first_job_trains_on_condas_newest_python(newest, tmp_path):
    train_first_job(tmp_path, newest)


def test_the_first_job_trains_on_condas_oldest_python_with_the_lowest_releases(tmp_path):
    extras = PROJECT["optional-dependencies"]
    needed = map(Requirement, [*PROJECT["dependencies"], *extras["onnx"], *extras["tensorboard"]])
    lowest = [f"{r.name}=={s.version}" for r in needed for s in r.specifier if s.operator == ">="]
    python = PROJECT["requires-python"].replace(">=", "python=")
    dtrain = install_on_conda(tmp_path, python, *lowest)
    train_first_job(tmp_path, dtrain)
    run(dtrain, "report", "run", cwd=tmp_path / "demo")
    run(dtrain, "export", "run", "lenet.onnx", cwd=tmp_path / "demo")


@pytest.mark.root
def test_the_newest_python_sets_up_a_host_that_has_only_the_oldest(newest, testbed, tmp_path):
    # The testbed has no way out, so its pip finds the wheels in a folder. Its hosts have a /tmp of
    # their own, so they do not see the launcher's Python.
    wheels = tmp_path / "wheels"
    download = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", f"--dest={wheels}"]
    run(*download, "--python-version=3.11", *PROJECT["dependencies"])
    prefix = [*testbed.prefix, "PIP_NO_INDEX=1", f"PIP_FIND_LINKS={wheels}"]
    cluster = tmp_path / "host.conf"
    cluster.write_text(f'host {{ name: "h1" workers: 2 }} ssh_config: "{testbed.ssh_config}"')
    try:
        assert "installed dtrain" in run(*prefix, newest, "hosts", "setup", cluster, cwd=tmp_path)
        assert " 3.11." in run(*prefix, newest, "hosts", "check", cluster, cwd=tmp_path)
        train_first_job(tmp_path, newest, prefix, cluster)
    finally:
        shutil.rmtree(testbed.folder / "h1/tmp/.local", ignore_errors=True)
