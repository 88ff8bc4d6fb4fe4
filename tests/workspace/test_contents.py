import os

from dtrain.workspace.contents import BLOCK_BYTES, blocks_of, digest_of, files_of


def test_a_digest_follows_the_content_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("DTRAIN_CACHE_DIR", str(tmp_path / "cache"))
    dense, sparse = tmp_path / "dense", tmp_path / "sparse"
    dense.write_bytes(bytes(3 * BLOCK_BYTES) + b"end")
    with sparse.open("wb") as file:
        file.seek(3 * BLOCK_BYTES)
        file.write(b"end")
    before = digest_of(files_of(dense), int)
    assert digest_of(files_of(sparse), int) == before
    times = dense.stat()
    (tmp_path / "other").write_bytes(bytes(3 * BLOCK_BYTES) + b"End")
    os.utime(tmp_path / "other", ns=(times.st_atime_ns, times.st_mtime_ns))
    (tmp_path / "other").replace(dense)
    assert digest_of(files_of(dense), int) != before


def test_a_huge_empty_map_costs_nothing(tmp_path):
    with (tmp_path / "data.mdb").open("wb") as file:
        file.write(b"records")
        file.truncate(1 << 40)
    (tmp_path / "lock.mdb").write_bytes(b"readers")
    assert [block[:3] for block in blocks_of(files_of(tmp_path))] == [("data.mdb", 0, 1 << 40)]


def test_a_damaged_memo_is_not_believed(tmp_path, monkeypatch):
    monkeypatch.setenv("DTRAIN_CACHE_DIR", str(tmp_path / "cache"))
    (data := tmp_path / "data").write_bytes(b"records")
    digest = digest_of(files_of(data), int)
    (memo,) = tmp_path.glob("cache/digests/*")
    for damage in b"g", b"\xff":
        memo.write_bytes(damage + memo.read_bytes()[1:])
        assert digest_of(files_of(data), int) == digest
