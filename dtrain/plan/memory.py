"""One address for every tensor that travels.

Each process maps a sparse arena with this layout, and only touches its own tensors. Processes
that map the same arena need not copy a tensor at all; the others copy it to the same address.
"""

import mmap
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from dtrain.net.model import FLOAT_BYTES, ParamSpec
from dtrain.net.parts import Bridge, PartitionedNet
from dtrain.plan.hosts import Hosts

CACHE_LINE = 64


class Span(NamedTuple):
    offset: int
    nbytes: int


class ArenaLayout:
    def __init__(
        self, params: Mapping[str, ParamSpec], nets: Mapping[str, PartitionedNet], hosts: Hosts
    ) -> None:
        self.params = params
        self._rows = cache(self._find_rows)
        self.size = self.largest_tensor = 0
        self._offsets = {name: self._reserve(spec.nbytes) for name, spec in params.items()}
        # A server writes the next value beside the one that workers may still be reading.
        self._model_bytes = _round_up(self.size, mmap.PAGESIZE)
        self._first_gradient = 2 * hosts.worker_groups
        self._first_sync = self._first_gradient + len(hosts.workers)
        self._first_packed = self._model_bytes * (self._first_sync + 2 * hosts.server_groups)
        self.size = first_bridge = self._first_packed * 3 // 2
        self._bridges: dict[tuple[str, int, int, bool], int] = {}
        for phase, net in nets.items():
            # Room for the whole batch, since a slice may put all its rows in one micro-batch.
            whole = net.graph.rows(net.graph.full_batch, 0, 1)
            for bridge in net.bridges:
                nbytes = net.nbytes(bridge.block, whole)
                for micro_batch in range(net.micro_batches):
                    for is_gradient in (False, True):
                        key = phase, bridge.number, micro_batch, is_gradient
                        self._bridges[key] = self._reserve(nbytes)
        self._bridge_bytes = self.size - first_bridge
        self.size = first_bridge + self._bridge_bytes * hosts.worker_groups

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
        offset = self._bridges[phase, bridge.number, micro_batch, is_gradient]
        return offset + group * self._bridge_bytes

    def _find_rows(self, copy: int, name: str, rows: range) -> Span:
        row_bytes = self.params[name].row_size * FLOAT_BYTES
        start = copy * self._model_bytes + self._offsets[name]
        return Span(start + rows.start * row_bytes, len(rows) * row_bytes)

    def _reserve(self, nbytes: int) -> int:
        offset, self.largest_tensor = self.size, max(self.largest_tensor, nbytes)
        self.size += _round_up(max(nbytes, 1), CACHE_LINE)  # An offset names its tensor.
        return offset


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
