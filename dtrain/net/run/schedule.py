"""The order in which parts run."""

from typing import NamedTuple

from dtrain.net.partition.parts import Part, PartitionedNet


class Task(NamedTuple):
    part: Part
    micro_batch: int
    is_backward: bool


def schedule(net: PartitionedNet, worker: int) -> list[Task]:
    """One worker's tasks for a pass.

    All workers follow one global order in which every task comes after those it depends on,
    and sends never wait. So the earliest unfinished task can always run: there is no deadlock.
    In that order each stage lags its predecessor by one micro-batch, which keeps all stages of
    a pipeline busy, and each backward comes as early as it can, which keeps memory low.
    """
    timed: list[tuple[tuple[int, bool, int], Task]] = []
    for position, part in enumerate(net.parts_by_worker[worker]):
        for micro_batch in range(net.micro_batches):
            time = micro_batch + part.stage
            timed.append(((time, False, position), Task(part, micro_batch, False)))
            if part.has_backward:
                time = micro_batch + 2 * net.last_stage - part.stage
                timed.append(((time, True, -position), Task(part, micro_batch, True)))
    return [task for _, task in sorted(timed, key=lambda entry: entry[0])]
