"""What a plan will cost, as plain data."""

import math
from collections import Counter, defaultdict
from functools import cache
from typing import Any

import numpy as np

from dtrain.layers.inputs import VALUES
from dtrain.layers.shapes import Rows, show_shape
from dtrain.net.graph import Node, Tensor
from dtrain.net.partition.parts import (
    AllGather,
    Block,
    BlockSizes,
    Part,
    PartitionedNet,
    block_shape,
)
from dtrain.optim.updaters import state_names
from dtrain.plan.plan import Plan
from dtrain.ps.chunks import Chunk, DenseChunk


def summarise(plan: Plan) -> dict[str, Any]:
    """Figures for one step of the train net. Bytes count at each worker that sends or receives."""
    net = plan.nets["train"]
    graph, sizes = net.graph, BlockSizes(net)
    step_bytes = cache(sizes.in_a_step)
    bridged = {
        part: step_bytes(part.bridge.block)
        * (1 + part.bridge.returns_gradient)
        * (net.workers - 1 if isinstance(part.bridge, AllGather) else 1)
        for part in net.parts
        if part.bridge
    }
    param_bytes = sum(
        chunk.wire_bytes * (len(chunk.contributors) + len(chunk.readers))
        for chunk in plan.params.chunks
        if chunk.contributors
    )
    activations = [
        _peak_activation_bytes(net, parts, sizes) + sum(bridged.get(part, 0) for part in parts)
        for parts in net.parts_by_worker
    ]
    workers, params = [], _param_bytes(plan)
    for worker, host in enumerate(plan.topology.workers):
        group, rank = divmod(worker, plan.topology.workers_per_group)
        memory = {"param_bytes": params[rank], "activation_bytes": activations[rank]}
        place = {"index": worker, "group": group, "host": host}
        workers.append({**place, **memory, "memory_bytes": sum(memory.values())})
    return {
        "layers": layer_summaries(plan),
        "connections": [
            {
                "name": part.layer.name,
                "type": part.layer.type_name,
                "worker": part.worker,
                "shape": show_shape(block_shape(graph, block)),
                "bytes_per_step": bridged.get(part, 0),
            }
            for part in net.parts
            if part.node is None
            for block in [part.sources[0].block if len(part.outputs) != 1 else part.outputs[0]]
        ],
        "workers": workers,
        "servers": [_server(plan, server) for server in range(len(plan.topology.servers))],
        "param_bytes_per_step": param_bytes,
        "bridge_bytes_per_step": sum(bridged.values()),
        "bytes_per_step": param_bytes + sum(bridged.values()),
        "sync_bytes_per_step": _sync_bytes(plan),
    }


def layer_summaries(plan: Plan) -> list[dict[str, Any]]:
    """One for each layer of the train net, with the copies of an unrolled one together."""
    net = plan.nets["train"]
    graph, parts = net.graph, defaultdict(list)
    for part in net.parts:
        parts[part.node].append(part)
    whole = graph.rows(graph.full_batch, 0, 1)
    live, copies = graph.ancestry(*graph.ends), defaultdict(list)
    for node in graph.nodes.values():
        if node.name in live:
            copies[node.layer.written_name].append(_layer(plan, node, parts[node.name], whole))
    return [
        {**each[-1], "time_steps": len(each), "flops": sum(copy["flops"] for copy in each)}
        for each in copies.values()
    ]


def _sync_bytes(plan: Plan) -> int:
    """A change and its reply, for the chunks that other server groups own."""
    groups = plan.topology.server_groups
    changing = sum(chunk.wire_bytes for chunk in plan.params.chunks if chunk.contributors)
    return 2 * changing * (groups - 1) // (groups * plan.job.cluster.sync_freq)


def _layer(plan: Plan, node: Node, parts: list[Part], whole: dict[Tensor, Rows]) -> dict[str, Any]:
    net, placement = plan.nets["train"], plan.placements["train"].get(node.name)
    rows = whole[(node.sources or [Tensor(node.name)])[0]].total
    # Backward costs a forward pass for the params' gradient, and one for the sources'.
    trains = any(not plan.model.params[name].frozen for name in node.params)
    passes = 1 + trains + any(port.part.has_backward for part in parts for port in part.sources)
    return {
        "name": node.layer.written_name,
        "type": node.layer.type_name,
        "shape": ", ".join(
            f"{whole[Tensor(node.name, port)].total} x {show_shape(shape)}"
            for port, shape in enumerate(node.shapes)
            if shape and (node.sources or port == VALUES)
        ),
        "params": sum(map(math.prod, node.param_shapes.values())),
        "flops": passes * rows * node.layer.flops(*net.graph.source_shapes(node)),
        "partition_dim": placement.dim if placement else None,
        "workers": sorted({part.worker for part in parts}),
    }


def _param_bytes(plan: Plan) -> Counter[int]:
    """By rank: two versions of each value that changes, and the gradient; and both decoded."""
    by_users, by_rank = Counter[tuple[int, ...]](), Counter[int]()
    for chunk in plan.params.chunks:
        decoded = chunk.nbytes * (not chunk.codec.is_in_place)
        by_users[chunk.readers] += chunk.wire_bytes * (1 + bool(chunk.contributors)) + decoded
        by_users[chunk.contributors] += chunk.wire_bytes + decoded
    for ranks, nbytes in by_users.items():
        by_rank.update(dict.fromkeys(ranks, nbytes))
    return by_rank


def _peak_activation_bytes(net: PartitionedNet, parts: list[Part], sizes: BlockSizes) -> int:
    """An upper estimate: a part's outputs count as held until its micro-batch is through.

    The times are those of `schedule`.
    """
    stages: dict[int, list[Block]] = defaultdict(list)
    for part in parts:
        if not part.bridge:
            stages[part.stage] += part.outputs
    ends = (2 * net.last_stage - p.stage if p.has_backward else p.stage for p in parts)
    freed, count = max(ends, default=0) + 1, net.micro_batches
    changes = np.zeros(freed + count)
    for stage, blocks in stages.items():
        nbytes = sizes.by_micro_batch(blocks)
        changes[stage : stage + count] += nbytes
        changes[freed:] -= nbytes
    return int(changes.cumsum().max())


def _server(plan: Plan, server: int) -> dict[str, Any]:
    chunks, states = plan.params.chunks_on(server).values(), len(state_names(plan.job.updater))
    topology, group = plan.topology, server // plan.topology.servers_per_group

    def memory(chunk: Chunk) -> int:
        if not isinstance(chunk, DenseChunk):
            return chunk.nbytes * (1 + states * bool(chunk.contributors))
        served = len(topology.served_by(group))
        if not chunk.contributors:
            return served * chunk.nbytes
        kept = 2 * served + states * plan.params.state_copies
        travelling = served * (len(chunk.contributors) + 2 * (not chunk.codec.is_in_place))
        if topology.server_groups > 1:
            is_owner = chunk.owner_group == group
            kept += 1 + is_owner * (1 + bool(plan.job.cluster.sync_momentum))
            travelling += 2 * (topology.server_groups if is_owner else 1)
        return kept * chunk.nbytes + travelling * chunk.wire_bytes

    return {
        "index": server,
        "group": group,
        "host": plan.topology.servers[server],
        "chunks": len(chunks),
        "param_bytes": sum(chunk.nbytes for chunk in chunks),
        "memory_bytes": sum(map(memory, chunks)),
    }
