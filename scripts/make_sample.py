"""Rebuild dtrain/data/sample/ from Debian's dataset-fashion-mnist, or another copy of its files."""

import argparse
import gzip
import struct
from pathlib import Path

import numpy as np

from dtrain.data.formats.idx import idx_array
from dtrain.data.prepare import SAMPLE, STORES

RECORDS = {"train": 5000, "test": 1000}


def encode_idx(values: np.ndarray) -> bytes:
    return struct.pack(f">2x2B{values.ndim}I", 0x08, values.ndim, *values.shape) + values.tobytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    source = parser.parse_args().source
    for store, stems in STORES.items():
        for stem in stems:
            whole = idx_array(source / f"{stem}.gz")
            part = encode_idx(whole[np.arange(RECORDS[store])])
            (SAMPLE / f"{stem}.gz").write_bytes(gzip.compress(part, mtime=0))


if __name__ == "__main__":
    main()
