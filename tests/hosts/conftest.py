import tempfile
from pathlib import Path

import pytest

from scripts.benchmarks.testbed import Testbed
from tests.gates import Gates
from tests.jobs import Runner, smooth_job


@pytest.fixture(scope="package")
def testbed():
    made = Testbed(3, slurm=True)
    yield made
    made.close()


@pytest.fixture
def shared_folder(testbed):
    return Path(tempfile.mkdtemp(dir=testbed.folder))


@pytest.fixture
def remote(testbed, tmp_path):
    """Runs `dtrain` on the testbed's launcher, in a folder that no host sees."""
    made = Runner(tmp_path, testbed.prefix)
    yield made
    made.close()
    for name in testbed.names:
        testbed.set_link(name, "up")


@pytest.fixture(scope="module")
def alone(module_runner, data):
    return module_runner.train(Gates(module_runner.folder).added_to(smooth_job(data)))
