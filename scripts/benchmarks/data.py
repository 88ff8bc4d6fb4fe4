"""The CPU time of loading a CSV against numpy.loadtxt's, and how conversion scales."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

WRITE = """
import sys
import numpy as np
from PIL import Image
from pathlib import Path
from dtrain.data.formats.lmdb_store import write_lmdb

kind, path, rows = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
rng = np.random.default_rng(0)
table = rng.integers(256, size=(1000, 785)) * (rng.random((1000, 785)) < 0.5)
table[:, 0] %= 10
images = table[:, 1:].astype("u1").reshape(-1, 1, 28, 28)
if kind.endswith("CSV"):
    spell = str if kind == "pixel CSV" else lambda x: f"{x / 255:.5f}"
    text = "".join(f"{row[0]},{','.join(map(spell, row[1:]))}\\n" for row in table.tolist())
    header = ",".join(["label", *(f"p{n}" for n in range(784))])
    path.write_text(f"{header}\\n" + text * (rows // 1000))
elif kind == "npz":
    with path.open("wb") as file:
        np.savez(file, x=np.resize(images, (rows, 28, 28)), y=np.resize(table[:, 0], rows))
elif kind == "LMDB":
    write_lmdb(path, ((images[n % 1000], n % 10) for n in range(rows)))
else:
    for n in range(rows):
        (path / str(n % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[n % 1000, 0]).save(path / f"{n % 10}/{n}.png")
"""
TIMED = """
import sys, time
import numpy as np
from dtrain.data.store import open_store
start = time.process_time()
{}
print(time.process_time() - start)
"""
LOADTXT = TIMED.format("np.loadtxt(sys.argv[1], delimiter=',', skiprows=1)")
OPEN = TIMED.format("open_store('', sys.argv[1])")


def run(cache: Path, *arguments: object) -> tuple[str, float, float]:
    """What Python prints, its CPU seconds, and its peak memory in MB."""
    command = [sys.executable, *map(str, arguments)]
    env = os.environ | {"DTRAIN_CACHE_DIR": str(cache), "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env
    ) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(output)
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def loading(kind: str, rows: int, repeats: int, new: Callable[[], Path]) -> str:
    run(new(), "-c", WRITE, kind, path := new(), rows)
    caches = [new() for _ in range(repeats)]
    peer, first, again = (
        min(float(run(cache, "-c", script, path)[0]) for cache in caches)
        for script in (LOADTXT, OPEN, OPEN)
    )
    return f"| {kind} | {peer:.2f} s | {first:.2f} s | {first / peer:.2f} | {again:.2f} s |"


def scaling(kind: str, rows: int, new: Callable[[], Path]) -> str:
    costs = []
    for count in (rows // 10, rows):
        run(new(), "-c", WRITE, kind, path := new(), count)
        costs.append(run(new(), "-m", "dtrain", "data", "convert", path, new())[1:])
    (time, memory), (more_time, more_memory) = costs
    times = f"{time:.2f} s, {more_time:.2f} s | {more_time / time:.1f}"
    return f"| {kind} | {times} | {memory:.0f} MB, {more_memory:.0f} MB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=60_000, help="a multiple of 10,000")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:

        def new() -> Path:
            return Path(tempfile.mkdtemp(dir=scratch), "data")

        print(f"| {options.rows:,} x 785 | loadtxt | First load | Ratio | Later loads |")
        print("|---|---|---|---|---|")
        for kind in ("pixel CSV", "decimal CSV"):
            print(loading(kind, options.rows, options.repeats, new), flush=True)
        print(f"\n| {options.rows // 10:,} and {options.rows:,} | Time | Ratio | Peak memory |")
        print("|---|---|---|---|")
        for kind in ("pixel CSV", "npz", "LMDB", "PNG folder"):
            print(scaling(kind, options.rows, new), flush=True)


if __name__ == "__main__":
    main()
