"""Cuts params into chunks, and deals the chunks to the servers."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from dtrain.layers.shapes import even_sizes, ranges_of
from dtrain.net.model import FLOAT_BYTES, ParamSpec
from dtrain.net.parts import PartitionedNet
from dtrain.plan.hosts import Hosts
from dtrain.plan.memory import CACHE_LINE

# Large enough to hide the cost of a message, small enough to overlap transfer and update.
MAX_CHUNK_BYTES = 4 << 20
# Below this, cutting a param for balance costs more in messages than it saves.
MIN_CHUNK_BYTES = 128 << 10


class Chunk(NamedTuple):
    """Some rows of one param, which one server owns."""

    param: str
    rows: range
    nbytes: int
    contributors: tuple[int, ...]  # The workers whose gradients are summed, in this order.
    readers: tuple[int, ...]  # The workers that need its value, in any phase.
    server: int = 0


def cut_into_chunks(
    params: Mapping[str, ParamSpec], nets: Mapping[str, PartitionedNet], hosts: Hosts
) -> list[Chunk]:
    """All chunks, in the order of the params and their rows."""
    pieces = [piece for segment in _segments(params, nets) for piece in _cut(segment, hosts)]
    load = [0] * len(hosts.servers)
    for number in sorted(range(len(pieces)), key=lambda number: -pieces[number].nbytes):
        server = min(_candidates(pieces[number], hosts), key=load.__getitem__)
        load[server] += pieces[number].nbytes
        pieces[number] = pieces[number]._replace(server=server)
    _keep_in_step(pieces, len(hosts.workers))
    return pieces


def teams(workers: Iterable[int], server: int, hosts: Hosts) -> dict[int, tuple[int, ...]]:
    """The workers that one of them speaks for, by that leader.

    Workers on another host than the server form one team, so that a chunk crosses each link once.
    """
    by_host: dict[int, list[int]] = defaultdict(list)
    for worker in workers:
        by_host[hosts.workers[worker]].append(worker)
    alone = {worker: (worker,) for worker in by_host.pop(hosts.servers[server], [])}
    joined = {team[server % len(team)]: tuple(team) for team in by_host.values()}
    return dict(sorted((alone | joined).items()))


def _keep_in_step(chunks: list[Chunk], workers: int) -> None:
    """A worker that needs no changing chunk would run ahead, so it is sent the smallest."""
    if changing := [number for number, chunk in enumerate(chunks) if chunk.contributors]:
        free = set(range(workers)).difference(*(chunks[number].readers for number in changing))
        smallest = min(changing, key=lambda number: chunks[number].nbytes)
        readers = tuple(sorted(free.union(chunks[smallest].readers)))
        chunks[smallest] = chunks[smallest]._replace(readers=readers)


def _segments(
    params: Mapping[str, ParamSpec], nets: Mapping[str, PartitionedNet]
) -> Iterator[Chunk]:
    """The longest runs of rows that the same workers use."""
    uses: dict[str, list[tuple[range, int, bool]]] = defaultdict(list)
    for phase, net in nets.items():
        for part in net.parts:
            for name, rows in part.params:
                uses[name].append((rows, part.worker, phase == "train"))
    for name, spec in params.items():
        edges = {edge for rows, _, _ in uses[name] for edge in (rows.start, rows.stop)}
        for start, stop in pairwise(sorted(edges | {0, spec.shape[0]})):
            users = [(worker, trains) for rows, worker, trains in uses[name] if start in rows]
            contributors = {worker for worker, trains in users if trains and not spec.frozen}
            yield Chunk(
                name,
                range(start, stop),
                (stop - start) * spec.row_size * FLOAT_BYTES,
                tuple(sorted(contributors)),
                tuple(sorted({worker for worker, _ in users})),
            )


def _candidates(chunk: Chunk, hosts: Hosts) -> list[int]:
    """The servers on the one host that uses a chunk, if there are any; otherwise all."""
    users = {hosts.workers[worker] for worker in chunk.readers}
    servers = range(len(hosts.servers))
    return [server for server in servers if {hosts.servers[server]} == users] or list(servers)


def _cut(segment: Chunk, hosts: Hosts) -> Iterator[Chunk]:
    servers, rows = len(_candidates(segment, hosts)), segment.rows
    rounds = -(-segment.nbytes // (MAX_CHUNK_BYTES * servers))
    count = max(1, min(rounds * servers, segment.nbytes // MIN_CHUNK_BYTES, len(rows)))
    row_bytes = segment.nbytes // len(rows)
    cuts = [share.start for share in ranges_of(even_sizes(len(rows), count))]
    # An update is faster on a chunk that starts on a cache line.
    if len(rows) >= count * (unit := CACHE_LINE // math.gcd(row_bytes, CACHE_LINE)) * 8:
        cuts = [cut - cut % unit for cut in cuts]
    for start, stop in pairwise([*cuts, len(rows)]):
        yield segment._replace(rows=rows[start:stop], nbytes=row_bytes * (stop - start))
