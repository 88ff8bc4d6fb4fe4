"""Stages runs with one known limit each, and checks that `dtrain report` blames it.

    python -m scripts.benchmarks.verdicts FOLDER [STAGE...]

The workspaces and their reports stay in FOLDER. The network stage needs what testbed.py needs.
"""

import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from dtrain.data.formats.lmdb_store import write_lmdb
from scripts.benchmarks.testbed import Testbed

SIDE, BIG_SIDE, CLASSES, RECORDS = 32, 384, 10, 64
DTRAIN = [sys.executable, "-m", "dtrain"]
JOB = """
train_steps: 40 disp_freq: 5 user_code: "slow.py"
cluster { nworkers_per_group: 2 }
updater { learning_rate { base_lr: 0.001 } }
neuralnet {
  layer { name: "data" type: kRecordInput store_conf { %s batchsize: 64 std_value: 255 } }
  layer { name: "thin" type: kPooling srclayers: "data" pooling_conf { kernel: 1 stride: %d } }
  layer { name: "call" type: kCallback srclayers: "thin" callback_conf { forward: "%s" } }
  layer { name: "conv1" type: kConvolution srclayers: "call"
          convolution_conf { num_filters: %d pad: 1 } }
  layer { name: "conv2" type: kConvolution srclayers: "conv1"
          convolution_conf { num_filters: 32 pad: 1 } }
  layer { name: "pool" type: kPooling srclayers: "conv2" pooling_conf { kernel: 4 stride: 4 } }
  layer { name: "fc1" type: kInnerProduct srclayers: "pool" innerproduct_conf { num_output: 64 } }
  layer { name: "fc2" type: kInnerProduct srclayers: "fc1" innerproduct_conf { num_output: 10 } }
  layer { name: "loss" type: kSoftmaxLoss srclayers: "fc2" srclayers: "data" }
}
"""
CODE = """
import time

def idle(call, x):
    pass

def dawdle(call, x):
    if call.rows[0] > 0:  # The second worker has the later rows.
        time.sleep(0.15)
"""
QUICK_STORE = 'path: "quick"'
# Every record is a file of 1.8 MB, far larger than the net needs.
SLOW_STORE = f'backend: "imagelist" path: "slow/list.txt" shape: [3, {BIG_SIDE}, {BIG_SIDE}]'
STAGES = {  # Each is named after its cause.
    "compute": JOB % (QUICK_STORE, 1, "idle", 256),
    "straggler": JOB % (QUICK_STORE, 1, "dawdle", 8),
    "input": JOB % (SLOW_STORE, BIG_SIDE // SIDE, "idle", 8),
    "network": JOB % (QUICK_STORE, 1, "idle", 8),
}


def prepare(folder: Path) -> None:
    random = np.random.default_rng(0)
    (folder / "slow").mkdir(parents=True)
    (folder / "slow.py").write_text(CODE)
    images = random.integers(256, size=(RECORDS, 3, SIDE, SIDE), dtype=np.uint8)
    write_lmdb(folder / "quick", [(image, n % CLASSES) for n, image in enumerate(images)])
    for label in range(CLASSES):
        random.random((BIG_SIDE, BIG_SIDE, 3), np.float32).tofile(folder / f"slow/{label}.raw")
    listed = (f"{n % CLASSES}.raw {n % CLASSES}\n" for n in range(RECORDS))
    (folder / "slow/list.txt").write_text("".join(listed))


def blamed(folder: Path, stage: str) -> str:
    (folder / f"{stage}.conf").write_text(STAGES[stage])
    launch = [*DTRAIN, "launch", f"{stage}.conf", "--workspace", stage]
    if stage == "network":
        with closing(Testbed(2)) as testbed:
            testbed.limit_links("20mbit")
            hosts = [word for setting in testbed.hosts() for word in ("--set", setting)]
            subprocess.run([*testbed.prefix, *launch, *hosts], cwd=folder, check=True)
    else:
        subprocess.run(launch, cwd=folder, check=True)
    subprocess.run([*DTRAIN, "report", stage], cwd=folder, check=True)
    return re.search(r'data-cause="(\w+)"', (folder / stage / "report.html").read_text())[1]


def main() -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= STAGES.keys():
        sys.exit(__doc__)
    prepare(folder := Path(sys.argv[1]))
    causes = {stage: blamed(folder, stage) for stage in sys.argv[2:] or STAGES}
    for stage, cause in causes.items():
        print(f"staged: {stage:10} blamed: {cause}")
    sys.exit(any(stage != cause for stage, cause in causes.items()))


if __name__ == "__main__":
    main()
