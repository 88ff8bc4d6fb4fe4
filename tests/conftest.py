import numpy as np
import pytest

from dtrain.data.formats.lmdb_store import write_lmdb
from dtrain.kernels.cpu import load_kernels
from tests.jobs import CLASSES, IMAGE, TEST_RECORDS, TRAIN_RECORDS, Runner


@pytest.fixture(scope="session")
def cpu_kernels():
    return load_kernels()


@pytest.fixture(scope="session")
def records():
    """Images that show their label faintly, by store name."""
    rng = np.random.default_rng(0)
    patterns = rng.uniform(0, 100, (CLASSES, *IMAGE))
    stores = {}
    for name, count in (("train", TRAIN_RECORDS), ("test", TEST_RECORDS)):
        labels = rng.integers(CLASSES, size=count)
        stores[name] = (
            (patterns[labels] + rng.uniform(0, 155, (count, *IMAGE))).astype("u1"),
            labels,
        )
    return stores


@pytest.fixture(scope="session")
def data(records, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for name, (images, labels) in records.items():
        write_lmdb(folder / name, zip(images, labels.tolist(), strict=True))
    return folder


@pytest.fixture
def runner(tmp_path, cpu_kernels):
    """Runs `dtrain` in an empty folder, with a warm kernel cache."""
    made = Runner(tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="module")
def module_runner(tmp_path_factory, cpu_kernels):
    made = Runner(tmp_path_factory.mktemp("module"))
    yield made
    made.close()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty working directory, and an empty cache for decoded data."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr("dtrain.data.cache.cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "work"
