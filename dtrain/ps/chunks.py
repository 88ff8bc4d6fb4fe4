"""Cuts params into chunks, and deals the chunks to the servers."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dtrain.even_split import even_sizes, ranges_of
from dtrain.kernels.protocol import Array
from dtrain.net.partition.parts import PartitionedNet
from dtrain.ps.layout import CACHE_LINE
from dtrain.ps.params import FLOAT_BYTES, ParamSpec
from dtrain.ps.stripes import Stripes
from dtrain.ps.topology import Topology

# Large enough to hide the cost of a message, small enough to overlap transfer and update.
MAX_CHUNK_BYTES = 4 << 20
# Below this, cutting a param for balance costs more in messages than it saves.
MIN_CHUNK_BYTES = 128 << 10


class Chunk(NamedTuple):
    """Some rows of one param, which one server of each group owns. Processes are given by rank."""

    param: str
    rows: range
    nbytes: int
    contributors: tuple[int, ...]  # The workers whose gradients are summed, in this order.
    readers: tuple[int, ...]  # The workers that need its value, in any phase.
    server: int = 0
    master: int = 0  # The server group that reconciles it.
    is_packed: bool = False  # Whether it travels as bfloat16.
    # Its number, if it is a share of a sparse table. It then has no `rows`: those travel apart.
    share: int | None = None

    @property
    def wire_bytes(self) -> int:
        return self.nbytes // 2 if self.is_packed else self.nbytes


def cut_into_chunks(
    params: Mapping[str, ParamSpec],
    nets: Mapping[str, PartitionedNet],
    hosts: Topology,
    packs: bool,
) -> list[Chunk]:
    """All chunks, in the order of the params and their rows."""
    pieces: list[Chunk] = []
    candidates = cache(partial(_candidates, hosts))
    for segment in _segments(params, nets):
        if (spec := params[segment.param]).is_sparse:
            pieces += _shares(segment, spec, hosts.servers_per_group, len(pieces))
        else:
            pieces += _cut(segment, len(candidates(segment.readers)))
    load = np.zeros((hosts.servers_per_group, hosts.server_groups), np.int64)
    totals = load.sum(axis=1)
    for number in sorted(range(len(pieces)), key=lambda number: -pieces[number].nbytes):
        if (piece := pieces[number]).share is not None:
            continue
        allowed = candidates(piece.readers)
        server = int(allowed[totals[allowed].argmin()])
        master = int(load[server].argmin())
        load[server, master] += piece.nbytes
        totals[server] += piece.nbytes
        # Statistics are small, and rounding would bias them. What never changes travels once.
        is_packed = packs and bool(piece.contributors) and not params[piece.param].is_statistic
        pieces[number] = piece._replace(server=server, master=master, is_packed=is_packed)
    _keep_in_step(pieces, hosts.workers_per_group)
    return pieces


def teams(workers: Iterable[int], server: int, hosts: Topology) -> dict[int, tuple[int, ...]]:
    """The workers that one of them speaks for, by that leader.

    Workers on another host than the server form one team, so that a chunk crosses each link once.
    """
    by_host: dict[int, list[int]] = defaultdict(list)
    for worker in workers:
        by_host[hosts.workers[worker]].append(worker)
    alone = {worker: (worker,) for worker in by_host.pop(hosts.servers[server], [])}
    joined = {team[server % len(team)]: tuple(team) for team in by_host.values()}
    return dict(sorted((alone | joined).items()))


def teams_of(chunk: Chunk, workers: Iterable[int], hosts: Topology) -> dict[int, tuple[int, ...]]:
    """A sparse table has no teams, since a leader's word could overtake a member's rows."""
    if chunk.share is None:
        return teams(workers, chunk.server, hosts)
    return {worker: (worker,) for worker in workers}


def _keep_in_step(chunks: list[Chunk], workers: int) -> None:
    """A worker that needs no changing chunk would run ahead, so it is sent the smallest."""
    if changing := [number for number, chunk in enumerate(chunks) if chunk.contributors]:
        free = set(range(workers)).difference(*{chunks[number].readers for number in changing})
        smallest = min(changing, key=lambda number: chunks[number].nbytes)
        readers = tuple(sorted(free.union(chunks[smallest].readers)))
        chunks[smallest] = chunks[smallest]._replace(readers=readers)


def _segments(
    params: Mapping[str, ParamSpec], nets: Mapping[str, PartitionedNet]
) -> Iterator[Chunk]:
    """The longest runs of rows that the same workers use."""
    uses: dict[str, set[tuple[range, int, bool]]] = defaultdict(set)
    for phase, net in nets.items():
        for part in net.parts:
            for name, rows in part.params:
                uses[name].add((rows, part.worker, phase == "train"))
    for name, spec in params.items():
        used = {edge for rows, _, _ in uses[name] for edge in (rows.start, rows.stop)}
        edges = sorted(used | {0, spec.shape[0]})
        users_of: list[list[tuple[int, bool]]] = [[] for _ in edges[1:]]
        for rows, worker, trains in uses[name]:
            for run in range(bisect_left(edges, rows.start), bisect_left(edges, rows.stop)):
                users_of[run].append((worker, trains))
        for (start, stop), users in zip(pairwise(edges), users_of, strict=True):
            contributors = {worker for worker, trains in users if trains and not spec.frozen}
            yield Chunk(
                name,
                range(start, stop),
                (stop - start) * spec.row_size * FLOAT_BYTES,
                tuple(sorted(contributors)),
                tuple(sorted({worker for worker, _ in users})),
            )


def _candidates(hosts: Topology, readers: tuple[int, ...]) -> Array:
    """The servers on the one host that uses a chunk, if there are any; otherwise all."""
    groups, places = map(hosts.workers_of, hosts.served_by(0)), np.array(hosts.first_group.servers)
    users = {hosts.workers[group[rank]] for group in groups for rank in readers}
    near = np.flatnonzero(places == users.pop()) if len(users) == 1 else places[:0]
    return near if len(near) else np.arange(len(places))


def _shares(table: Chunk, spec: ParamSpec, servers: int, first_server: int) -> Iterator[Chunk]:
    for share in range(Stripes.of(spec, servers).shares):
        server = (first_server + share) % servers
        yield table._replace(rows=range(0), nbytes=0, server=server, share=share)


def _cut(segment: Chunk, servers: int) -> Iterator[Chunk]:
    rows = segment.rows
    rounds = -(-segment.nbytes // (MAX_CHUNK_BYTES * servers))
    count = max(1, min(rounds * servers, segment.nbytes // MIN_CHUNK_BYTES, len(rows)))
    row_bytes = segment.nbytes // len(rows)
    cuts = [share.start for share in ranges_of(even_sizes(len(rows), count))]
    # An update is faster on a chunk that starts on a cache line.
    if len(rows) >= count * (unit := CACHE_LINE // math.gcd(row_bytes, CACHE_LINE)) * 8:
        cuts = [cut - cut % unit for cut in cuts]
    for start, stop in pairwise([*cuts, len(rows)]):
        yield segment._replace(rows=rows[start:stop], nbytes=row_bytes * (stop - start))
