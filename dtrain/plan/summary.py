"""What a plan will cost, as plain data."""

import math
from collections import Counter, defaultdict
from typing import Any

from dtrain.layers.inputs import VALUES
from dtrain.layers.shapes import Rows, show_shape
from dtrain.net.graph import Node, Tensor
from dtrain.net.parts import PartitionedNet, block_shape
from dtrain.net.schedule import schedule
from dtrain.optim.updaters import state_names
from dtrain.plan.chunks import Chunk
from dtrain.plan.plan import Plan

Pieces = list[dict[Tensor, Rows]]  # The rows of each micro-batch.


def summarise(plan: Plan) -> dict[str, Any]:
    """Figures for one step of the train net. Bytes count at each worker that sends or receives."""
    net = plan.nets["train"]
    graph = net.graph
    pieces = [graph.rows(graph.full_batch, m, net.micro_batches) for m in range(net.micro_batches)]
    bridged = {
        bridge: sum(net.nbytes(bridge.block, rows) for rows in pieces)
        * (1 + bridge.returns_gradient)
        for bridge in net.bridges
    }
    param_bytes = sum(
        chunk.wire_bytes * (len(chunk.contributors) + len(chunk.readers))
        for chunk in plan.chunks
        if chunk.contributors
    )
    whole = graph.rows(graph.full_batch, 0, 1)
    live, copies = graph.ancestry(*graph.ends), defaultdict(list)
    for node in graph.nodes.values():
        if node.name in live:
            copies[node.layer.written_name].append(_layer(plan, node, whole))
    workers = []
    for worker, host in enumerate(plan.hosts.workers):
        group, rank = divmod(worker, plan.hosts.workers_per_group)
        memory = {
            "param_bytes": _param_bytes(plan, rank),
            "activation_bytes": _peak_activation_bytes(net, rank, pieces)
            + sum(size for b, size in bridged.items() if rank in (b.sender, b.receiver)),
        }
        place = {"index": worker, "group": group, "host": host}
        workers.append({**place, **memory, "memory_bytes": sum(memory.values())})
    return {
        "layers": [
            {**each[-1], "time_steps": len(each), "flops": sum(copy["flops"] for copy in each)}
            for each in copies.values()
        ],
        "connections": [
            {
                "name": part.layer.name,
                "type": part.layer.type_name,
                "worker": part.worker,
                "shape": show_shape(block_shape(graph, block)),
                "bytes_per_step": bridged[part.bridge] if part.bridge else 0,
            }
            for part in net.parts
            if part.node is None
            for block in [part.sources[0].block if len(part.outputs) != 1 else part.outputs[0]]
        ],
        "workers": workers,
        "servers": [_server(plan, server) for server in range(len(plan.hosts.servers))],
        "param_bytes_per_step": param_bytes,
        "bridge_bytes_per_step": 2 * sum(bridged.values()),
        "bytes_per_step": param_bytes + 2 * sum(bridged.values()),
        "sync_bytes_per_step": _sync_bytes(plan),
    }


def _sync_bytes(plan: Plan) -> int:
    """A change and its reply, for the chunks that other server groups reconcile."""
    groups = plan.hosts.server_groups
    changing = sum(chunk.wire_bytes for chunk in plan.chunks if chunk.contributors)
    return 2 * changing * (groups - 1) // (groups * plan.job.cluster.sync_freq)


def _layer(plan: Plan, node: Node, whole: dict[Tensor, Rows]) -> dict[str, Any]:
    net, placement = plan.nets["train"], plan.placements["train"].get(node.name)
    parts = [part for part in net.parts if part.node == node.name]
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


def _param_bytes(plan: Plan, worker: int) -> int:
    """Two versions of each value that changes, and the gradient; and both unpacked."""
    return sum(
        chunk.wire_bytes * (1 + bool(chunk.contributors) + (worker in chunk.contributors))
        + chunk.nbytes * chunk.is_packed * (1 + (worker in chunk.contributors))
        for chunk in plan.chunks
        if worker in chunk.readers
    )


def _peak_activation_bytes(net: PartitionedNet, worker: int, pieces: Pieces) -> int:
    """An upper estimate: a part's outputs count as held until its micro-batch is through."""
    tasks = schedule(net, worker)
    last_task = {task.micro_batch: task for task in tasks}
    held, peak = Counter[int](), 0
    for task in tasks:
        if not task.is_backward and not task.part.bridge:
            rows = pieces[task.micro_batch]
            held[task.micro_batch] += sum(net.nbytes(block, rows) for block in task.part.outputs)
            peak = max(peak, held.total())
        if task is last_task[task.micro_batch]:
            del held[task.micro_batch]
    return peak


def _server(plan: Plan, server: int) -> dict[str, Any]:
    chunks, states = plan.chunks_of(server).values(), len(state_names(plan.job.updater))
    hosts, group = plan.hosts, server // plan.hosts.servers_per_group

    def held(chunk: Chunk) -> int:
        if chunk.share is None:
            return chunk.nbytes
        spec, stripes = plan.model.params[chunk.param], plan.layout.stripes[chunk.param]
        return spec.nbytes // stripes.rows * stripes.size(chunk.share)

    def memory(chunk: Chunk) -> int:
        if chunk.share is not None:
            return held(chunk) * (1 + states * bool(chunk.contributors))
        served = len(hosts.served_by(group))
        if not chunk.contributors:
            return served * chunk.nbytes
        kept = 2 * served + states * plan.state_copies
        travelling = served * (len(chunk.contributors) + 2 * chunk.is_packed)
        if hosts.server_groups > 1:
            is_master = chunk.master == group
            kept += 1 + is_master * (1 + bool(plan.job.cluster.sync_momentum))
            travelling += 2 * (hosts.server_groups if is_master else 1)
        return kept * chunk.nbytes + travelling * chunk.wire_bytes

    return {
        "index": server,
        "group": group,
        "host": plan.hosts.servers[server],
        "chunks": len(chunks),
        "param_bytes": sum(map(held, chunks)),
        "memory_bytes": sum(map(memory, chunks)),
    }
