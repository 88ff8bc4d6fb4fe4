"""A worker's side of the parameter server.

For each chunk, a worker is in a team: alone on the server's host, or with its own host's other
workers elsewhere. The team's leader sums its gradients, and passes the values on.

Its `step` counts its own group's turns, which with one group are the job's steps.
"""

import sys
from collections import Counter, defaultdict
from functools import cache

import numpy as np

from dtrain.comm.mailbox import Mailbox
from dtrain.kernels.protocol import Array
from dtrain.plan.plan import Plan
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.batching import Batcher
from dtrain.ps.chunks import teams_of
from dtrain.ps.layout import Span
from dtrain.ps.packing import wire_array
from dtrain.ps.topology import SERVER, WORKER, Process


class Client:
    """Gives a net its params as they arrive, and pushes its gradients once they are whole."""

    def __init__(self, plan: Plan, worker: int, mailbox: Mailbox, first_step: int) -> None:
        self.plan, self.worker, self.mailbox, self.step = plan, worker, mailbox, first_step
        self.group, self.batch = worker // plan.topology.workers_per_group, first_step
        self.chunks = plan.chunks_for(self.group)
        self.versions: dict[int, int] = {}
        self.read: dict[str, list[int]] = defaultdict(list)
        self.written: dict[str, list[int]] = defaultdict(list)
        # By chunk: whom its value comes from, and whom its gradient goes to.
        self.supplier: dict[int, Process] = {}
        self.collector: dict[int, Process] = {}
        # By chunk, where this worker leads: those it passes the value to, and those it sums for.
        self.followers: dict[int, list[int]] = {}
        self.helpers: dict[int, list[int]] = {}
        self.arrived = Counter[int]()
        # A server that has a chunk to which this worker adds nothing must not wait for its push.
        self.needs_word: set[Process] = set()
        for number, chunk in enumerate(self.chunks):
            if worker in chunk.readers:
                self.read[chunk.param].append(number)
                self.versions[number] = -1
                self.supplier[number], self.followers[number] = self._team(number, chunk.readers)
            if worker in chunk.contributors:
                self.written[chunk.param].append(number)
                self.collector[number], self.helpers[number] = self._team(
                    number, chunk.contributors
                )
            elif chunk.contributors:
                self.needs_word.add(Process(SERVER, chunk.server))
        self.leads = any(self.followers.values()) or any(self.helpers.values())
        self.changing = {chunk.param for chunk in plan.chunks if chunk.contributors}
        self.has_vouched = False
        self.pushes = Batcher(plan, Process(WORKER, worker), self._push)
        self.relays = Batcher(plan, Process(WORKER, worker), self._relay)
        self.traffic = Counter[int]()  # Tensor bytes received, by step.
        self.pushed_bytes = sum(self.chunks[number].wire_bytes for number in self.collector)
        # A step asks for the same few places as the one before.
        self._value_view, self._gradient_view = cache(self._view_value), cache(self._view_gradient)
        self._gradient_span = cache(self._find_gradient_span)
        # The float32 copies of values that arrive packed, and the step of each chunk's.
        self.unpacked = {
            name: np.empty(plan.model.params[name].shape, np.float32)
            for name, numbers in self.read.items()
            if any(self.chunks[number].is_packed for number in numbers)
        }
        self.unpacked_at: dict[int, int] = {}
        mailbox.handlers[Header.VALUES] = self._on_values
        mailbox.handlers[Header.GRADIENTS] = self._on_gradients

    def value(self, name: str, rows: range) -> Array:
        if self.leads:
            self.mailbox.drain()
        for number in self.read[name]:
            if self.versions[number] < self.step:
                self._await(number)
        if name not in self.unpacked:
            return self._value_view(name, rows, self.step % 2)
        for number in self.read[name]:
            self._unpack(number)
        return self.unpacked[name][rows.start : rows.stop]

    def gradient(self, name: str, rows: range) -> Array:
        self._vouch()
        return self._gradient_view(name, rows)

    def finish_gradient(self, name: str) -> None:
        for number in self.written[name]:
            self._gather(number, self.step)
        if self.leads:
            self.mailbox.drain()

    def finish_step(self) -> int:
        """Push what is left, move on to the next step, and give this one's tensor bytes."""
        self._vouch()
        self.pushes.flush()
        self.has_vouched = False
        self.step += 1
        return self.traffic.pop(self.step - 1, 0) + self.pushed_bytes

    def await_values(self) -> None:
        for number in self.versions:
            self._await(number)

    def _team(self, number: int, workers: tuple[int, ...]) -> tuple[Process, list[int]]:
        """Whom this worker deals with for a chunk, and whom it speaks for."""
        server = self.chunks[number].server
        found = teams_of(self.chunks[number], workers, self.plan.topology)
        leader = next(leader for leader, team in found.items() if self.worker in team)
        if leader != self.worker:
            return Process(WORKER, leader), []
        return Process(SERVER, server), [member for member in found[leader] if member != leader]

    def _vouch(self) -> None:
        """Get every chunk of this step, which any push will then vouch for."""
        if not self.has_vouched:
            self.has_vouched = True
            self.await_values()
            for server in self.needs_word:
                self._push(server, self.step, [])

    def _await(self, number: int) -> None:
        if self.versions[number] < self.step:
            self.mailbox.wait_until(
                lambda: self.versions[number] >= self.step, self.supplier[number]
            )

    def _unpack(self, number: int) -> None:
        if self.unpacked_at.get(number) != self.step:
            self.unpacked_at[number], chunk = self.step, self.chunks[number]
            out = self.unpacked[chunk.param][chunk.rows.start : chunk.rows.stop].reshape(-1)
            out[:] = wire_array(
                self.mailbox.arena, self._sent_span(number, self.step), chunk.is_packed
            )

    def _gather(self, number: int, step: int) -> None:
        """Count one team member's gradient. The last sets the team's sum on its way."""
        if helpers := self.helpers[number]:
            self.arrived[number] += 1
            if self.arrived[number] <= len(helpers):
                return
            del self.arrived[number]
        if (chunk := self.chunks[number]).is_packed or helpers:
            arena = self.mailbox.arena
            total = arena.floats(self.plan.layout.gradient(chunk.param, chunk.rows, self.worker))
            for helper in helpers:
                total += wire_array(arena, self._gradient_span(number, helper), chunk.is_packed)
            if chunk.is_packed:
                wire_array(arena, self._gradient_span(number, self.worker), True)[:] = total
        self.pushes.add(self.collector[number], step, number)

    def _push(self, peer: Process, step: int, numbers: list[int]) -> None:
        header = Header(
            kind=Header.GRADIENTS, sender=self.worker, step=step, chunks=numbers, batch=self.batch
        )
        self.mailbox.send(peer, header, [self._gradient_span(n, self.worker) for n in numbers])

    def _on_gradients(self, header: Header) -> None:
        for number in header.chunks:
            self._gather(number, header.step)
        if header.step < self.step:  # This worker's own pushes are over.
            self.pushes.flush()

    def _on_values(self, header: Header) -> None:
        for number, nbytes in zip(header.chunks, header.sizes, strict=True):
            if self.chunks[number].contributors:
                self.versions[number] = header.step
                self.traffic[header.step] += nbytes
            else:
                self.versions[number] = sys.maxsize  # It is sent once, and never changes.
            for follower in self.followers[number]:
                self.relays.add(Process(WORKER, follower), header.step, number)
        self.relays.flush()
        self.mailbox.count(self.supplier[header.chunks[0]], header)

    def _relay(self, follower: Process, version: int, numbers: list[int]) -> None:
        header = Header(kind=Header.VALUES, sender=self.worker, step=version, chunks=numbers)
        self.mailbox.send(follower, header, [self._sent_span(n, version) for n in numbers])

    def _value_span(self, name: str, rows: range, version: int) -> Span:
        turn = version if name in self.changing else 0
        return self.plan.layout.value(name, rows, turn, self.group)

    def _sent_span(self, number: int, version: int) -> Span:
        chunk = self.chunks[number]
        span = self._value_span(chunk.param, chunk.rows, version)
        return self.plan.layout.on_wire(span, chunk.is_packed)

    def _find_gradient_span(self, number: int, worker: int) -> Span:
        chunk, layout = self.chunks[number], self.plan.layout
        return layout.on_wire(layout.gradient(chunk.param, chunk.rows, worker), chunk.is_packed)

    def _view_value(self, name: str, rows: range, version: int) -> Array:
        return self._view(self._value_span(name, rows, version), name)

    def _view_gradient(self, name: str, rows: range) -> Array:
        return self._view(self.plan.layout.gradient(name, rows, self.worker), name)

    def _view(self, span: Span, name: str) -> Array:
        return self.mailbox.arena.floats(span).reshape(-1, *self.plan.model.params[name].shape[1:])
