"""One address for every tensor that travels.

Each process maps a sparse arena with this layout, and only touches its own tensors. Processes
that map the same arena need not copy a tensor at all; the others copy it to the same address.
"""

import mmap
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from dtrain.net.graph import Graph, Tensor
from dtrain.net.partition.parts import AllGather, Bridge, PartitionedNet
from dtrain.ps.params import FLOAT_BYTES, ParamSpec
from dtrain.ps.stripes import Stripes
from dtrain.ps.topology import Topology

CACHE_LINE = 64
PLACE_BYTES = 8


class Span(NamedTuple):
    offset: int
    nbytes: int


class RowRoom(NamedTuple):
    """Where some rows of a sparse table travel: their places in a share, and their vectors."""

    offset: int
    capacity: int
    row_bytes: int

    def places(self, count: int) -> Span:
        assert count <= self.capacity
        return Span(self.offset, count * PLACE_BYTES)

    def vectors(self, count: int) -> Span:
        start = self.offset + _round_up(self.capacity * PLACE_BYTES, CACHE_LINE)
        return Span(start, count * self.row_bytes)

    @property
    def nbytes(self) -> int:
        return _round_up(sum(self.vectors(self.capacity)) - self.offset, CACHE_LINE)


class ArenaLayout:
    def __init__(
        self, params: Mapping[str, ParamSpec], nets: Mapping[str, PartitionedNet], hosts: Topology
    ) -> None:
        self.params = params
        self._rows = cache(self._find_rows)
        self.size = self.largest_tensor = 0
        self._offsets = {
            name: self._reserve(0 if spec.is_sparse else spec.nbytes)
            for name, spec in params.items()
        }
        # A server writes the next value beside the one that workers may still be reading.
        self._model_bytes = _round_up(self.size, mmap.PAGESIZE)
        self._first_gradient = 2 * hosts.worker_groups
        self._first_sync = self._first_gradient + len(hosts.workers)
        self._first_packed = self._model_bytes * (self._first_sync + 2 * hosts.server_groups)
        self.size = first_bridge = self._first_packed * 3 // 2
        # The first place of each bridge, the size of one, and the micro-batches.
        self._bridges: dict[tuple[str, int], tuple[int, int, int]] = {}
        for phase, net in nets.items():
            # Room for the whole batch, since a slice may put all its rows in one micro-batch.
            whole = net.graph.rows(net.graph.full_batch, 0, 1)
            numbered = {part.bridge.number: part.bridge for part in net.parts if part.bridge}
            for number, bridge in sorted(numbered.items()):
                offset = self._reserve(net.nbytes(bridge.block, whole))
                stride = self.size - offset
                self._bridges[phase, number] = offset, stride, net.micro_batches
                slots = bridge.workers**2 if isinstance(bridge, AllGather) else 1
                self.size = offset + 2 * slots * net.micro_batches * stride
        self._bridge_bytes = self.size - first_bridge
        self.size = first_bridge + self._bridge_bytes * hosts.worker_groups
        self.stripes = {
            name: Stripes.of(spec, hosts.servers_per_group)
            for name, spec in params.items()
            if spec.is_sparse
        }
        self._rooms: dict[str, RowRoom] = {}  # The first of each table's.
        for name, stripes in self.stripes.items():
            most = max(_look_ups(net.graph, params[name]) for net in nets.values())
            room = RowRoom(0, min(most, stripes.size(0)), params[name].row_size * FLOAT_BYTES)
            self._rooms[name] = room._replace(offset=self._reserve(room.nbytes))
            self.size += room.nbytes * (2 * stripes.shares * len(hosts.workers) - 1)

    def room(self, name: str, share: int, worker: int, is_gradient: bool) -> RowRoom:
        first, number = self._rooms[name], worker * self.stripes[name].shares + share
        return first._replace(offset=first.offset + (2 * number + is_gradient) * first.nbytes)

    def value(self, name: str, rows: range, turn: int, group: int = 0) -> Span:
        return self._rows(2 * group + turn % 2, name, rows)

    def gradient(self, name: str, rows: range, worker: int) -> Span:
        return self._rows(self._first_gradient + worker, name, rows)

    def change(self, name: str, rows: range, server_group: int) -> Span:
        """What a server group sends to a chunk's master."""
        return self._rows(self._first_sync + 2 * server_group, name, rows)

    def anchor(self, name: str, rows: range, server_group: int) -> Span:
        """The master's reply."""
        return self._rows(self._first_sync + 2 * server_group + 1, name, rows)

    def on_wire(self, span: Span, is_packed: bool) -> Span:
        """Where one of these tensors travels: each has a twin of half its size."""
        return Span(self._first_packed + span.offset // 2, span.nbytes // 2) if is_packed else span

    def bridge(
        self, phase: str, bridge: Bridge, micro_batch: int, is_gradient: bool, group: int = 0
    ) -> int:
        offset, stride, micro_batches = self._bridges[phase, bridge.number]
        place = 2 * (bridge.slot * micro_batches + micro_batch) + is_gradient
        return offset + place * stride + group * self._bridge_bytes

    def _find_rows(self, copy: int, name: str, rows: range) -> Span:
        row_bytes = 0 if name in self.stripes else self.params[name].row_size * FLOAT_BYTES
        start = copy * self._model_bytes + self._offsets[name]
        return Span(start + rows.start * row_bytes, len(rows) * row_bytes)

    def _reserve(self, nbytes: int) -> int:
        offset, self.largest_tensor = self.size, max(self.largest_tensor, nbytes)
        self.size += _round_up(max(nbytes, 1), CACHE_LINE)  # An offset names its tensor.
        return offset


def _look_ups(graph: Graph, table: ParamSpec) -> int:
    """The ids that a whole batch looks up."""
    rows = graph.rows(graph.full_batch, 0, 1)
    return sum(
        rows[Tensor(node.name)].total * node.shapes[0][0] // table.row_size
        for node in graph.nodes.values()
        if table.name in node.params
    )


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
