"""A small table with named columns and classes, and a job that trains on it."""

import numpy as np

from tests.jobs import job_text, layer, linear

COLUMNS = "width", "height", "depth", "kind"


def write_table(path, columns=COLUMNS, classes=("ant", "bee", "cat"), seed=0, renamed=None):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(60, 3)).round(3)
    cells = dict(zip(COLUMNS, [*values.T, np.array(classes)[values.argmax(1)]], strict=True))
    header = [(renamed or {}).get(name, name) for name in columns]
    rows = [header, *zip(*(cells[name] for name in columns), strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def table_job(rest="train_steps: 12 disp_freq: 4"):
    store = 'store_conf { path: "train.csv" batchsize: 10 label_column: "kind" }'
    return job_text(
        layer("data", "kCSVInput", rest=store)
        + linear("fc2", "data", 3)
        + layer("loss", "kSoftmaxLoss", "fc2 data"),
        rest,
    )
