"""The param plan: all that the parameter server knows of a model and of its cluster."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property

from dtrain.comm.arena import Arena
from dtrain.comm.mailbox import Batcher
from dtrain.proto.cluster_pb2 import ClusterProto
from dtrain.proto.job_pb2 import JobProto
from dtrain.proto.updater_pb2 import UpdaterProto, kNesterov, kSGD
from dtrain.ps.chunks import Chunk, DenseChunk, ParamUse, cut_into_chunks
from dtrain.ps.codecs import CODECS, Codec
from dtrain.ps.layout import ArenaLayout
from dtrain.ps.params import ParamSpec
from dtrain.ps.topology import SERVER, WORKER, Process, Topology

MESSAGE_BYTES = 256 << 10
# Only a header travels, and each costs several threads a wake-up.
SHARED_MESSAGE_BYTES = 2 << 20


@dataclass(frozen=True)
class ParamPlan:
    """The params and their update rule, their chunks, and who holds, reads and trains each."""

    specs: Mapping[str, ParamSpec]
    chunks: list[Chunk]
    topology: Topology
    layout: ArenaLayout
    updater: UpdaterProto
    cluster: ClusterProto
    seed: int
    uses_gpus: bool

    @property
    def state_copies(self) -> int:
        """Of a dense chunk's updater state on its server: each group has its own momentum."""
        return len(self.topology.served_by(0)) if self.updater.type in (kSGD, kNesterov) else 1

    @cached_property
    def has_started_params(self) -> bool:
        return any(chunk.contributors for chunk in self.chunks)

    def chunks_on(self, server: int) -> dict[int, Chunk]:
        return self._chunks_by_rank[server % self.topology.servers_per_group]

    @cached_property
    def _chunks_by_rank(self) -> list[dict[int, Chunk]]:
        found: list[dict[int, Chunk]] = [{} for _ in range(self.topology.servers_per_group)]
        for number, chunk in enumerate(self.chunks):
            found[chunk.server][number] = chunk
        return found

    def chunks_for_group(self, group: int) -> list[Chunk]:
        """The chunks with the numbers of a worker group's processes in place of ranks."""
        workers = self.topology.workers_of(group)
        servers = self.topology.servers_of(self.topology.server_group_of(group))
        return [
            replace(
                chunk,
                contributors=tuple(workers[rank] for rank in chunk.contributors),
                readers=tuple(workers[rank] for rank in chunk.readers),
                server=servers[chunk.server],
            )
            for chunk in self.chunks
        ]

    def owner_of(self, chunk: Chunk) -> Process:
        """The server whose copy goes into checkpoints."""
        return Process(SERVER, self.topology.servers_of(chunk.owner_group)[chunk.server])

    def stripes(self) -> list[tuple[int, int, range]]:
        """What a checkpoint moves, in the order of its files: a chunk, a stripe and its rows."""
        order = {name: position for position, name in enumerate(self.specs)}
        found = [(n, *each) for n, c in enumerate(self.chunks) for each in c.stripe_rows().items()]
        return sorted(found, key=lambda each: (order[self.chunks[each[0]].param], each[2].start))

    def value_buffers(self, arena: Arena, chunk: DenseChunk, group: int) -> list[Codec]:
        """A group's two, for its even and its odd clocks. A frozen chunk has one place for both."""
        clocks = 0, bool(chunk.contributors)
        places = (self.layout.value(chunk.param, chunk.rows, clock, group) for clock in clocks)
        return [chunk.codec(arena, self.layout, place) for place in places]

    def gradient_buffer(self, arena: Arena, chunk: DenseChunk, worker: int) -> Codec:
        return chunk.codec(
            arena, self.layout, self.layout.gradient(chunk.param, chunk.rows, worker)
        )

    def batcher(
        self, sender: Process, send: Callable[[Process, int, list[int]], None]
    ) -> Batcher[Process]:
        """Gathers chunks into messages of the size that suits each peer."""
        topology = self.topology

        @cache
        def enough_bytes(peer: Process) -> float:
            is_near = self.cluster.share_memory and topology.host_of(sender) == topology.host_of(
                peer
            )
            if not is_near or {sender.role, peer.role} != {WORKER, SERVER}:
                return MESSAGE_BYTES
            # With no link and no GPU to keep busy, an early message overlaps nothing: its reader
            # would only take the core, and the cache, from its writer.
            return (
                SHARED_MESSAGE_BYTES if self.uses_gpus or len(topology.used_hosts) > 1 else math.inf
            )

        sizes = [chunk.dense_bytes for chunk in self.chunks]
        return Batcher(send, sizes, enough_bytes, topology.sharing_cores_with(sender))


def plan_params(
    job: JobProto,
    specs: Mapping[str, ParamSpec],
    uses: Iterable[ParamUse],
    topology: Topology,
    lookups: Mapping[str, int] | None = None,
) -> ParamPlan:
    """`lookups` has the most rows that a worker reads of each sparse table in one pass."""
    chunks = cut_into_chunks(specs, uses, topology, CODECS[job.cluster.compression])
    layout = ArenaLayout(specs, topology, lookups or {})
    return ParamPlan(
        specs, chunks, topology, layout, job.updater, job.cluster, job.seed, bool(job.gpu)
    )
