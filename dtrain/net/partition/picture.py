"""Draws a partitioned net as SVG: a lane and a colour for each worker, data flowing down."""

import colorsys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate, filterfalse

from dtrain.errors import InputError
from dtrain.layers.connection import Receive, ReceiveFromAll, Send, SendToAll, Split
from dtrain.layers.shapes import Rows, show_shape
from dtrain.net.graph import Tensor
from dtrain.net.partition.parts import Part, PartitionedNet, block_shape
from dtrain.text import markup_text

BOX_WIDTH, BOX_HEIGHT, SMALL_HEIGHT = 176, 38, 20
GAP, ROW_GAP, HEADING = 16, 22, 44
NAME_LETTERS = 22
MAX_ARROWS = 200_000


def draw(net: PartitionedNet) -> str:
    """Bridges are dashed arrows and splits are forks; all other parts are boxes."""
    sends: dict[int, list[Part]] = defaultdict(list)
    for part in net.parts:
        if part.bridge and isinstance(part.layer, Send | SendToAll):
            sends[part.bridge.number].append(part)

    def origins(part: Part) -> list[Part]:
        if not _is_drawn_as_arrow(part):
            return [part]
        is_receiver = isinstance(part.layer, Receive | ReceiveFromAll)
        above = sends[part.bridge.number] if part.bridge and is_receiver else [part.sources[0].part]
        return [origin for source in above for origin in origins(source)]

    sources, arrows = dict[Part, list[Part]](), 0
    for part in filterfalse(_is_drawn_as_arrow, net.parts):
        sources[part] = list(dict.fromkeys(o for port in part.sources for o in origins(port.part)))
        if (arrows := arrows + len(sources[part])) > MAX_ARROWS:
            raise InputError(
                f"the picture would have over {MAX_ARROWS:,} arrows. Draw the net for fewer "
                "workers, as with --set cluster.nworkers_per_group=4."
            )
    grid, whole = _Grid(net, sources), net.graph.rows(net.graph.full_batch, 0, 1)
    elements = [
        *grid.lanes(),
        *(grid.arrow(source, part) for part in sources for source in sources[part]),
        *(grid.box(part, _caption(net, part, whole)) for part in sources),
    ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{grid.width}" height="{grid.height}" '
        f'viewBox="0 0 {grid.width} {grid.height}" font-family="sans-serif" font-size="12" '
        'text-anchor="middle"><marker id="head" viewBox="0 0 8 8" refX="7" refY="4" '
        'markerWidth="6" markerHeight="6" orient="auto"><path d="M0 0L8 4L0 8z" fill="#555"/>'
        "</marker>\n" + "\n".join(elements) + "\n</svg>\n"
    )


def _is_drawn_as_arrow(part: Part) -> bool:
    return part.node is None and (part.bridge is not None or isinstance(part.layer, Split))


def _caption(net: PartitionedNet, part: Part, whole: dict[Tensor, Rows]) -> str:
    if not part.outputs or not (shape := block_shape(net.graph, part.outputs[0])):
        return part.layer.type_name
    rows = net.indices(part.outputs[0], whole)
    return f"{part.layer.type_name} {len(rows)} x {show_shape(shape)}"


def _colour(worker: int, lightness: float) -> str:
    hue = (0.58 + worker * 0.382) % 1  # Steps of the golden angle keep neighbours apart.
    return "#" + "".join(f"{round(255 * v):02x}" for v in colorsys.hls_to_rgb(hue, lightness, 0.6))


class _Grid:
    """The position of each box in the picture."""

    def __init__(self, net: PartitionedNet, sources: dict[Part, list[Part]]) -> None:
        self.rows: dict[Part, int] = {}
        for part, above in sources.items():
            self.rows[part] = max((self.rows[source] + 1 for source in above), default=0)
        lowest: dict[Part, int] = {}
        for reader, above in sources.items():
            for part in (part for part in above if not sources[part]):
                # An input sits just above its first reader, not at the top of a long arrow.
                lowest[part] = min(lowest.get(part, len(sources)), self.rows[reader] - 1)
        self.rows |= lowest
        taken, self.slots = Counter[tuple[int, int]](), dict[Part, int]()
        for part in sorted(sources, key=lambda part: not sources[part]):
            self.slots[part] = taken[part.worker, self.rows[part]]
            taken[part.worker, self.rows[part]] += 1
        widths = [1] * net.workers
        for (worker, _), count in taken.items():
            widths[worker] = max(widths[worker], count)
        self.lefts = [0, *accumulate(slots * (BOX_WIDTH + GAP) + 2 * GAP for slots in widths)]
        heights = [SMALL_HEIGHT] * (max(self.rows.values()) + 1)
        for part in (part for part in sources if part.node):
            heights[self.rows[part]] = BOX_HEIGHT
        self.tops = list(accumulate((height + ROW_GAP for height in heights), initial=HEADING))
        self.width, self.height = self.lefts[-1], self.tops[-1]

    def _place(self, part: Part) -> tuple[int, int, int]:
        """The box's centre line, top and bottom."""
        left = self.lefts[part.worker] + GAP + self.slots[part] * (BOX_WIDTH + GAP)
        top = self.tops[self.rows[part]]
        return left + (BOX_WIDTH + GAP) // 2, top, top + (BOX_HEIGHT if part.node else SMALL_HEIGHT)

    def lanes(self) -> Iterator[str]:
        for worker, (left, right) in enumerate(zip(self.lefts, self.lefts[1:], strict=False)):
            yield (
                f'<rect x="{left}" width="{right - left}" height="{self.height}" '
                f'fill="{_colour(worker, 0.97)}"/><text x="{(left + right) // 2}" y="26" '
                f'font-size="14" font-weight="bold" fill="{_colour(worker, 0.3)}">'
                f"worker {worker}</text>"
            )

    def arrow(self, source: Part, reader: Part) -> str:
        (x0, _, y0), (x1, y1, _) = self._place(source), self._place(reader)
        path = f"M{x0} {y0}L{x1 + 24 * ((x0 > x1) - (x0 < x1))} {y1}"
        if self.rows[reader] - self.rows[source] > 1 and x0 == x1:  # Around the boxes between.
            side = x0 - BOX_WIDTH // 2
            path = f"M{side} {y0 - 8}h-10V{y1 + 8}h10"
        dashes = ' stroke-dasharray="5 3"' if source.worker != reader.worker else ""
        return (
            f'<path d="{path}" fill="none" stroke="{_colour(source.worker, 0.35)}" '
            f'stroke-width="1.3" marker-end="url(#head)"{dashes}/>'
        )

    def box(self, part: Part, caption: str) -> str:
        x, top, bottom = self._place(part)
        name = part.layer.name
        short = name if len(name) <= NAME_LETTERS else name[: NAME_LETTERS - 3] + "..."
        heading = f'<text x="{x}" y="{top + 16}" font-weight="bold">{markup_text(short)}</text>'
        return (
            f'<g><title>{markup_text(name)}</title><rect x="{x - BOX_WIDTH // 2}" y="{top}" '
            f'width="{BOX_WIDTH}" height="{bottom - top}" rx="{5 if part.node else 10}" '
            f'fill="{_colour(part.worker, 0.85) if part.node else "white"}" '
            f'stroke="{_colour(part.worker, 0.35)}"/>{heading if part.node else ""}'
            f'<text x="{x}" y="{bottom - 7}" font-size="10">{caption}</text></g>'
        )
