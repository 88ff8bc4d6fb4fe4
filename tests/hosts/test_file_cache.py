import shutil
from pathlib import Path

import pytest

from dtrain.hosts.file_cache import FileCache
from dtrain.proto.control_pb2 import FileBlock, Offer
from dtrain.workspace.contents import digest_of, files_of


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Of a folder of three files, which the host has at the launcher's path."""
    monkeypatch.setenv("DTRAIN_CACHE_DIR", str(tmp_path / "cache"))
    (folder := tmp_path / "images").mkdir()
    for name in "abc":
        (folder / name).write_text(name)
    return Offer(digest=digest_of(files_of(folder), lambda: None), path=str(folder))


def test_an_agent_scans_its_copy_only_once(offer):
    shutil.rmtree(offer.path)
    scanned = []
    cache = FileCache(lambda: scanned.append(1))
    assert cache.find(offer) == ""
    for name in (b"a", b"b", b"c"):
        cache.write(FileBlock(name=b"images/" + name, file_bytes=1), name)
    copy = cache.commit(offer)
    assert scanned
    scanned.clear()
    assert (cache.find(offer), scanned) == (copy, [])
    Path(copy, "b").write_text("damaged")
    assert FileCache(lambda: None).find(offer) == ""  # The next agent checks it again.
    assert cache.find(offer) == ""  # And a copy that has gone is asked for again.


def test_a_hosts_own_file_is_checked_at_every_recovery(offer):
    cache = FileCache(lambda: None)
    assert cache.find(offer) == offer.path
    Path(offer.path, "b").write_text("changed")
    assert cache.find(offer) == ""
