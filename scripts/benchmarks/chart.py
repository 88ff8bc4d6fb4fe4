"""The README's chart."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

COLOURS = "#0b6bcb", "#6b7280", "#9ca3af", "#d1d5db"


def draw_chart(medians: dict[str, dict[str, float]], path: Path) -> None:
    """`medians` has each net's ms a step, by contender, dtrain first."""
    figure = Figure(figsize=(8, 2.4), layout="constrained")
    panels = figure.subplots(1, len(medians), squeeze=False)[0]
    for panel, (net, times) in zip(panels, medians.items(), strict=True):
        bars = panel.bar(list(times), list(times.values()), color=COLOURS)
        panel.bar_label(bars, [f"{ms:.{int(ms < 100)}f}" for ms in times.values()], fontsize=8)
        panel.set(title=net, xticks=[], yticks=[], ymargin=0.15)
        panel.spines[["left", "top", "right"]].set_visible(False)
    ours, *forms = times
    names = [ours, *(f"PyTorch {form}" for form in forms)]
    figure.legend(bars, names, loc="outside lower center", ncols=len(names), frameon=False)
    figure.supylabel("ms a step", fontsize=10)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dtrain"}):
        figure.savefig(path, format="svg", metadata={"Date": None})
