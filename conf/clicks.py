"""Writes a made-up click log for clicks.conf to data/clicks.

python conf/clicks.py
"""

import csv
from pathlib import Path

import numpy as np

USERS, ITEMS, SITES, TASTES = 2_000, 500, 50, 2

random = np.random.default_rng(0)
user_ids = random.integers(2**63, size=USERS)
tastes, traits = random.normal(size=(USERS, TASTES)), random.normal(size=(ITEMS, TASTES))
appeal = random.normal(0, 0.5, SITES)

(folder := Path("data/clicks")).mkdir(parents=True, exist_ok=True)
for name, count in ("train", 200_000), ("test", 20_000):
    users, items, sites = (random.integers(limit, size=count) for limit in (USERS, ITEMS, SITES))
    prices, positions = random.uniform(1, 99, count).round(2), random.integers(1, 11, count)
    scores = (tastes[users] * traits[items]).sum(1) + appeal[sites] - prices / 60 - positions / 8
    clicked = (random.logistic(size=count) < scores).astype(int)
    site_names = [f"site{site}.example" for site in sites]
    with (folder / f"{name}.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["user", "item", "site", "price", "position", "clicked"])
        columns = user_ids[users], items, site_names, prices, positions, clicked
        writer.writerows(zip(*columns, strict=True))
