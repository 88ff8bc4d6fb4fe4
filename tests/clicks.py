"""A small click log, and a job that learns from it."""

import numpy as np

from tests.jobs import job_text, layer, linear

USERS, SITES, WIDTH = 30_000, 9_000, 4  # Enough rows for several servers.
SITE_NAMES = ["news.example", "shop, the", "münchen", "", "12ab"]


def write_clicks(path, rows, seed):
    """Gives the users, the hours and the labels."""
    rng = np.random.default_rng(seed)
    users = rng.integers(0, 40, rows) * (USERS // 40) + 7
    sites, hours = rng.integers(0, len(SITE_NAMES), rows), rng.integers(0, 24, rows)
    labels = (rng.random(rows) < np.where((users + sites) % 4 == 1, 0.8, 0.2)).astype(int)
    lines = [
        f'{user},{hour},"{SITE_NAMES[site]}",{label}\n'
        for user, hour, site, label in zip(users, hours, sites, labels, strict=True)
    ]
    path.write_text("user,hour,site,clicked\n" + "".join(lines))
    return users, hours, labels


def click_inputs(folder, batch=10, rest=""):
    return "".join(
        layer(
            "data",
            "kCSVInput",
            rest=f'include: {phase} store_conf {{ path: "{folder}/{name}.csv" batchsize: {batch} '
            f'id_column: ["user", "site"] label_column: "clicked" std_value: 24 {rest} }}',
        )
        for phase, name in (("kTrain", "train"), ("kTest", "test"))
    )


def table(name, rows, conf):
    conf = f"embedding_conf {{ vocab_size: {rows} feature_dim: {WIDTH} {conf} }}"
    return layer(name, "kEmbedding", "data", conf)


def click_job(folder, batch=10, store=""):
    return job_text(
        click_inputs(folder, batch, store)
        + table("users", USERS, 'column: "user"')
        + table("crowd", SITES, "hash: true")
        + layer("all", "kConcate", "users crowd data", "concate_conf { concate_dim: 1 }")
        + linear("fc1", "all", 6)
        + layer("tanh", "kTanh", "fc1")
        + linear("fc2", "tanh", 1)
        + layer("loss", "kSigmoidLoss", "fc2 data")
    )
