"""A plan's summary as tables."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table

PLACEMENTS = {None: "read by", 0: "rows over", 1: "features over", -1: "whole on"}


def print_plan(plan: dict[str, Any]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # Nothing is cut off in a file.

    def show(table: Table) -> None:
        console.print(table)
        console.line()

    layers = (
        (
            layer["name"],
            layer["type"],
            f"{PLACEMENTS[layer['partition_dim']]} {_workers(layer['workers'])}",
            layer["shape"],
            f"{layer['params']:,}" if layer["params"] else "",
            f"{layer['flops'] / 1e6:,.1f}",
        )
        for layer in plan["layers"]
    )
    show(_table(("layer", "type", "placement"), ("output", "params", "MFLOP"), layers))
    if plan["connections"]:
        show(_table(("inserted", "type", "on"), ("carries",), _connections(plan)))
    processes = (
        (f"{role} {entry['index']}", str(entry["host"]), decimal(entry["memory_bytes"]))
        for role in ("worker", "server")
        for entry in plan[f"{role}s"]
    )
    show(_table(("process", "host"), ("tensor memory",), processes))
    console.print(
        f"Bytes per step: {decimal(plan['bytes_per_step'])} "
        f"({decimal(plan['param_bytes_per_step'])} of params and gradients, "
        f"{decimal(plan['bridge_bytes_per_step'])} over bridges)"
    )


def _connections(plan: dict[str, Any]) -> Iterable[Sequence[str]]:
    """One row for all the layers of a type that follow one layer."""
    groups: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for connection in plan["connections"]:
        groups[connection["name"].rpartition("/")[0], connection["type"]].append(connection)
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


def _table(texts: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    columns = [Column(text, overflow="fold") for text in texts]
    columns += [Column(figure, justify="right", overflow="fold") for figure in figures]
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in rows:
        table.add_row(*row)
    return table
