"""The parts of a report that show one run: its time, traffic, mistakes, recoveries and net."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from rich.filesize import decimal

from dtrain.report import charts
from dtrain.report.markup import Markup, card, key, table, tag
from dtrain.report.record import Member, Record
from dtrain.report.verdict import links, share, training_seconds
from dtrain.stopwatch import COMPUTE, INPUT, WAIT
from dtrain.workspace.folder import Workspace

KINDS = {
    COMPUTE: ("computing", "#1f6fc5"),
    INPUT: ("waiting for records", "#d9650d"),
    WAIT: ("waiting for others", "#7d8794"),
}
REACHES = {True: ("between hosts", "#8e4ec6"), False: ("within a host", "#1b8a5a")}
MOST_LINKS, MOST_MISTAKES = 12, 8


def details(record: Record) -> Iterator[Markup]:
    timed = [m for m in record.members if m.steps and training_seconds(m) > 0]
    cards = [_time_split(timed), _traffic(record.members)] if timed else []
    for phase, confusion in record.confusion.items():
        cards += _confusion(phase, confusion)
    if record.recoveries:
        cards.append(_recoveries(record))
    if record.layers:
        cards += _net(record)
    yield tag("div", *cards, class_="cards")


def _time_split(members: Sequence[Member]) -> Markup:
    parts = {colour: [share(m, kind) for m in members] for kind, (_, colour) in KINDS.items()}
    chart = charts.bars([str(m.process) for m in members], parts, "share of a step", is_share=True)
    rows = (
        [
            str(member.process),
            member.host,
            *(f"{1e3 * member.seconds[kind] / member.steps:,.2f}" for kind in KINDS),
            decimal(member.peak_memory_bytes),
        ]
        for member in members
    )
    figures = table(["process", "host"], [*(f"{kind}, ms" for kind in KINDS), "peak memory"], rows)
    return card(
        "Compute and waiting",
        Markup(chart),
        key((label, colour, "solid") for label, colour in KINDS.values()),
        tag("details", tag("summary", "Figures for one step"), figures),
    )


def _traffic(members: Sequence[Member]) -> Markup:
    if not (found := links(members)):
        return card("Bytes per link", tag("p", "No tensor went between processes."))
    shown = found[:MOST_LINKS]
    names = [f"{link.sender.process} → {link.receiver.process}" for link in found]
    parts = {
        colour: [link.bytes_per_step * (link.is_remote == is_remote) for link in shown]
        for is_remote, (_, colour) in REACHES.items()
    }
    rows = (
        [name, link.sender.host, link.receiver.host, decimal(round(link.bytes_per_step))]
        for name, link in zip(names, found, strict=True)
    )
    return card(
        "Bytes per link" + f", the busiest {len(shown)} of {len(found)}" * (shown != found),
        Markup(charts.bars(names[:MOST_LINKS], parts, "in one step")),
        key((label, colour, "solid") for label, colour in REACHES.values()),
        tag("details", tag("summary", "All links"), table(["link", "from", "to"], ["bytes"], rows)),
    )


def _confusion(phase: str, confusion: dict[str, Any]) -> Iterator[Markup]:
    names = confusion["classes"]
    counts = np.zeros((len(names), len(names)), np.int64)
    for label, guess, count in confusion["cells"]:
        counts[label, guess] = count
    when = tag("small", f"{phase} at step {confusion['step']:,}")
    yield card("Confusion matrix", Markup(charts.matrix(counts, names)), when)
    mistakes = sorted((c for c in confusion["cells"] if c[0] != c[1]), key=lambda c: (-c[2], c))
    rows = [
        [names[label], names[guess], f"{count:,}", f"{count / counts[label].sum():.0%}"]
        for label, guess, count in mistakes[:MOST_MISTAKES]
    ]
    if rows:
        listed = table(["true class", "taken for"], ["samples", "of its class"], rows)
        yield card("Commonest mistakes", listed, when)


def _recoveries(record: Record) -> Markup:
    rows = (
        [
            each["cause"].replace(f"{record.root}/", ""),
            f"{each['clock']:,.1f}",
            f"{each['step']:,}",
            f"{each['steps_redone']:,}",
            f"{each['seconds_lost']:,.1f}",
        ]
        for each in record.recoveries
    )
    listed = table(["cause"], ["at second", "from step", "steps redone", "seconds lost"], rows)
    return card("Recoveries", listed, is_wide=True)


def _net(record: Record) -> Iterator[Markup]:
    if (path := Workspace(record.root).picture).is_file():
        # As an image, a file from someone else's workspace cannot touch the page.
        source = f"data:image/svg+xml;base64,{base64.b64encode(path.read_bytes()).decode()}"
        image = tag("img", src=source, alt="The layers, in a lane for each worker")
        yield card("The net, coloured by worker", tag("div", image, class_="scrolls"), is_wide=True)
    rows = (
        [
            layer["name"],
            layer["type"],
            ", ".join(map(str, layer["workers"])),
            layer["shape"],
            f"{layer['params']:,}" if layer["params"] else "",
            f"{layer['flops'] / 1e6:,.1f}",
        ]
        for layer in record.layers
    )
    listed = table(["layer", "type", "workers"], ["output", "params", "MFLOP a step"], rows)
    yield card("Layers", listed, is_wide=True)
