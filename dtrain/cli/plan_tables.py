"""A plan's summary as tables."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from rich.filesize import decimal

from dtrain.cli.tables import print_table

PLACEMENTS = {None: "read by", 0: "rows over", 1: "features over", -1: "whole on"}


def print_plan(plan: dict[str, Any]) -> None:
    layers = (
        (
            layer["name"] + f" ({layer['time_steps']} steps)" * (layer["time_steps"] > 1),
            layer["type"],
            f"{PLACEMENTS[layer['partition_dim']]} {_workers(layer['workers'])}",
            layer["shape"],
            f"{layer['params']:,}" if layer["params"] else "",
            f"{layer['flops'] / 1e6:,.1f}",
        )
        for layer in plan["layers"]
    )
    print_table(("layer", "type", "placement"), ("output", "params", "MFLOP"), layers)
    if plan["connections"]:
        print_table(("inserted", "type", "on"), ("carries",), _connections(plan))
    processes = (
        (f"{role} {entry['index']}", str(entry["host"]), decimal(entry["memory_bytes"]))
        for role in ("worker", "server")
        for entry in plan[f"{role}s"]
    )
    print_table(("process", "host"), ("tensor memory",), processes)
    print(
        f"Bytes per step: {decimal(plan['bytes_per_step'])} "
        f"({decimal(plan['param_bytes_per_step'])} of params and gradients, "
        f"{decimal(plan['bridge_bytes_per_step'])} over bridges)"
    )
    if plan["sync_bytes_per_step"]:
        print(f"Between server groups: {decimal(plan['sync_bytes_per_step'])} per step")


def _connections(plan: dict[str, Any]) -> Iterable[Sequence[str]]:
    """One row for all the layers of a type that follow one layer, in any time step."""
    groups: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for connection in plan["connections"]:
        after = re.sub(r"^\d+#", "", connection["name"].rpartition("/")[0])
        groups[after, connection["type"]].append(connection)
    for (after, kind), group in groups.items():
        carried = sum(connection["bytes_per_step"] for connection in group)
        workers = _workers(sorted({connection["worker"] for connection in group}))
        yield f"after {after}", f"{len(group)} {kind}", workers, decimal(carried) if carried else ""


def _workers(workers: list[int]) -> str:
    if len(workers) == 1:
        return f"worker {workers[0]}"
    if workers == list(range(workers[0], workers[-1] + 1)):
        return f"workers {workers[0]}-{workers[-1]}"
    return f"workers {','.join(map(str, workers))}"
