"""The cache of decoded data: damage, and hosts that share its folder."""

import os
import socket
import zlib
from pathlib import Path

import numpy as np
import pytest

from dtrain.data import cache
from dtrain.data.store import open_store
from dtrain.errors import InputError
from tests.data.forms import put

pytestmark = pytest.mark.usefixtures("scratch")
ROWS = np.arange(200).reshape(100, 2) + 0.5


def table():
    return put("t.csv", "".join(f"0,{a},{b}\n" for a, b in ROWS))


def values_of(store):
    return store.read(np.arange(store.info.records))[0]


def entries():
    return sorted(Path("../cache/data").glob("*.bin"))


def damage(offset):
    """As a failing disk does, with no new modification time."""
    (entry,) = entries()
    before, content = entry.stat(), bytearray(entry.read_bytes())
    content[offset] ^= 1
    entry.write_bytes(content)
    os.utime(entry, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("offset", [0, 403, -30, -10, -1])
def test_a_damaged_entry_is_made_again(offset):
    open_store("", table())
    good = entries()[0].read_bytes()
    damage(offset)
    np.testing.assert_array_equal(values_of(open_store("", "t.csv")), ROWS)
    assert entries()[0].read_bytes() == good


def test_an_entry_that_is_written_to_in_mid_run_is_not_read():
    store = open_store("", table())
    damage(403)
    os.utime(entries()[0], (1, 1))
    with pytest.raises(InputError, match="a cache of decoded data, was changed"):
        values_of(store)


def test_a_large_entry_is_checked_once_by_processes_that_start_together(monkeypatch):
    monkeypatch.setattr(cache, "ALWAYS_CHECKED_BYTES", 0)
    source, checked, crc32 = Path(table()), [], zlib.crc32
    monkeypatch.setattr(zlib, "crc32", lambda *a: checked.append(len(a[0])) or crc32(*a))

    def bytes_checked():
        checked.clear()
        with cache.cached(source, "", lambda out: out.write(bytes(1000)), "stamp") as (file, _):
            assert file.read(1000) == bytes(1000)
        return sum(checked)

    assert bytes_checked() > 1000
    assert bytes_checked() == 0
    changed = entries()[0].stat().st_ctime_ns
    damage(500)
    while entries()[0].stat().st_ctime_ns == changed:  # The file system's clock is coarse.
        entries()[0].touch()
    assert bytes_checked() > 2000
    monkeypatch.setattr(cache, "CHECK_VALID_SECONDS", 0)
    assert 1000 < bytes_checked() < 2000


@pytest.fixture
def read_on(monkeypatch):
    """Gives what a host finds in the entry of a source, and whether it had to make that."""

    def read(host, name, content):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        made = []
        with cache.cached(Path(name), "", lambda out: made.append(1) or content, content) as found:
            return found[1], bool(made)

    return read


def test_a_host_keeps_the_entry_of_a_file_that_only_another_host_has(read_on):
    read_on("a", put("only-on-a", ""), "1")
    Path("only-on-a").unlink()
    read_on("b", put("other", ""), "2")
    assert read_on("a", put("only-on-a", ""), "1") == ("1", False)


def test_hosts_with_other_files_at_one_path_have_an_entry_each(read_on):
    put("same", "")
    for is_first in True, False:
        assert read_on("a", "same", "1") == ("1", is_first)
        assert read_on("b", "same", "2") == ("2", is_first)
    assert read_on("c", "same", "1") == ("1", False)
    assert read_on("a", "same", "3") == ("3", True)
    assert len(entries()) == 2
    assert read_on("b", "same", "2") == ("2", False)


def test_an_entry_that_no_host_asks_for_goes(read_on):
    read_on("a", put("old", ""), "1")
    lock = entries()[0].with_suffix(".lock")
    put(part := lock.with_suffix(".killed.part"), "")
    os.utime(lock, (1, 1))
    read_on("b", put("new", ""), "2")
    assert (len(entries()), lock.exists(), part.exists()) == (1, False, False)
