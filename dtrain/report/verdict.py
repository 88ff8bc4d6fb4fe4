"""Finds the bottleneck of a run from its recorded statistics.

The worker that waits least sets the pace of the job, so its step time is divided among the causes.
"""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Any, NamedTuple

from rich.filesize import decimal

from dtrain.ps.topology import SERVER, WORKER
from dtrain.report.run import ProcessStats
from dtrain.stopwatch import COMPUTE, EVALUATE, INPUT, WAIT

# A cause that takes this much of a step is reported before compute, since it can be removed.
WORTH_REPORTING = 0.25
MOSTLY = 0.5


class Verdict(NamedTuple):
    """A run's bottleneck: its kind, a sentence of evidence, and what to try."""

    cause: str
    finding: str
    advice: str


class Link(NamedTuple):
    """The traffic from one process to another."""

    sender: ProcessStats
    receiver: ProcessStats
    bytes_per_step: float

    @property
    def is_remote(self) -> bool:
        return self.sender.host != self.receiver.host


def links(processes: Sequence[ProcessStats]) -> list[Link]:
    """The busiest first."""
    by_name = {str(stats.process): stats for stats in processes}
    found = [
        Link(stats, by_name[peer], count / stats.steps)
        for stats in processes
        for peer, count in stats.sent_bytes.items()
        if count and stats.steps
    ]
    return sorted(found, key=lambda link: -link.bytes_per_step)


def training_seconds(stats: ProcessStats) -> float:
    return sum(stats.seconds.values()) - stats.seconds[EVALUATE]


def time_fraction(stats: ProcessStats, kind: str) -> float:
    return stats.seconds[kind] / training_seconds(stats)


def judge(
    processes: Sequence[ProcessStats], layers: Sequence[dict[str, Any]] = (), micro_batches: int = 1
) -> Verdict:
    workers = [stats for stats in processes if stats.process.role == WORKER]
    if not workers or not all(w.steps and training_seconds(w) > 0 for w in workers):
        return Verdict(
            "unknown",
            "Too few steps have been timed to say what limits this run.",
            "Train for more steps, and make the report again.",
        )
    slowest = min(workers, key=lambda worker: time_fraction(worker, WAIT))
    evaluating = slowest.seconds[EVALUATE] / sum(slowest.seconds.values())
    if evaluating >= MOSTLY:
        return Verdict(
            "evaluation",
            f"Evaluation limits this run: tests and validations take {evaluating:.0%} of its time.",
            "Raise test_freq and validate_freq, or lower test_steps and validate_steps.",
        )
    # Only the workers of one group wait for each other.
    size = len({worker for layer in layers for worker in layer["workers"]}) or len(workers)
    group = [w for w in workers if w.process.number // size == slowest.process.number // size]
    others = [time_fraction(worker, COMPUTE) for worker in group if worker is not slowest]
    computing, waiting = time_fraction(slowest, COMPUTE), time_fraction(slowest, WAIT)
    # Where workers have different layers, they take turns unless micro-batches overlap them.
    is_staged = any(layer["flops"] and len(layer["workers"]) < size for layer in layers)
    in_turns = min(waiting, sum(others) / micro_batches) if is_staged else 0.0
    updating = min(waiting - in_turns, _server_fraction(processes, slowest))
    candidates = [
        _input(slowest),
        _straggler(slowest, median(others or [computing]), is_staged),
        _pipeline(in_turns),
        _servers(updating),
        _messages(processes, slowest, waiting - in_turns - updating),
    ]
    lost, verdict = max(candidates, key=lambda candidate: candidate[0])
    return verdict if lost >= WORTH_REPORTING else _compute(computing, layers)


def _server_fraction(processes: Sequence[ProcessStats], worker: ProcessStats) -> float:
    """The fraction of a step in which the busiest server works, leaving out evaluations."""
    busy = [time_fraction(p, COMPUTE) for p in processes if p.process.role == SERVER and p.steps]
    return max(busy, default=0) * sum(worker.seconds.values()) / training_seconds(worker)


def _name(stats: ProcessStats) -> str:
    return f"{stats.process} on {stats.host}"


def _input(worker: ProcessStats) -> tuple[float, Verdict]:
    lost = time_fraction(worker, INPUT)
    return lost, Verdict(
        "input",
        f"Input limits this run: {_name(worker)} spends {lost:.0%} of each step waiting for "
        "records.",
        "Put the data on a local disk, or pack it at the size that the net needs with "
        "`dtrain data convert`.",
    )


def _straggler(worker: ProcessStats, usual: float, is_staged: bool) -> tuple[float, Verdict]:
    computing = time_fraction(worker, COMPUTE)
    return computing - usual, Verdict(
        "straggler",
        f"A straggler limits this run: {_name(worker)} computes for {computing:.0%} of each step, "
        f"while the others need {usual:.0%} and then wait for it.",
        "Move some of its layers to another worker, or set neuralnet.auto_partition."
        if is_staged
        else "See what else runs on its cores, leave its host out, or set nworker_groups so that "
        "the others need not wait.",
    )


def _pipeline(lost: float) -> tuple[float, Verdict]:
    return lost, Verdict(
        "pipeline",
        f"The pipeline limits this run: workers take turns, so even the busiest waits for "
        f"{lost:.0%} of each step.",
        "Raise micro_batches, so that the stages overlap.",
    )


def _servers(lost: float) -> tuple[float, Verdict]:
    return lost, Verdict(
        "servers",
        f"The servers limit this run: updating the params takes {lost:.0%} of each step.",
        "Raise nservers_per_group, or use a larger batchsize, which needs fewer updates.",
    )


def _messages(
    processes: Sequence[ProcessStats], worker: ProcessStats, lost: float
) -> tuple[float, Verdict]:
    """Waiting that nobody's work explains."""
    between = Counter[tuple[str, str]]()
    for link in links(processes):
        if link.is_remote:
            between[link.sender.host, link.receiver.host] += round(link.bytes_per_step)
    if between:
        (sender, receiver), count = between.most_common(1)[0]
        return lost, Verdict(
            "network",
            f"The network limits this run: workers wait for it for {lost:.0%} of each step, in "
            f"which {decimal(count)} go from {sender} to {receiver}.",
            "Use a larger batchsize, set compression: kBFloat16, or train on fewer hosts.",
        )
    workers = sum(stats.process.role == WORKER for stats in processes)
    if workers > worker.cores:
        return lost, Verdict(
            "cores",
            f"A lack of cores limits this run: {workers} workers share {worker.cores}, and wait "
            f"for {lost:.0%} of each step.",
            f"Lower nworkers_per_group to {worker.cores}, or add hosts.",
        )
    return lost, Verdict(
        "messages",
        f"Messages limit this run: workers wait for {lost:.0%} of each step, although no process "
        "is busy for that long.",
        "Use a larger batchsize or fewer processes, and see whether other programs use the cores.",
    )


def _compute(computing: float, layers: Sequence[dict[str, Any]]) -> Verdict:
    finding = f"Compute limits this run: it takes {computing:.0%} of each step."
    if total := sum(layer["flops"] for layer in layers):
        most = max(layers, key=lambda layer: layer["flops"])
        finding = (
            f'{finding[:-1]}, and layer "{most["name"]}" has {most["flops"] / total:.0%} of the '
            "arithmetic."
        )
    return Verdict(
        "compute", finding, "Add cores or hosts. `dtrain launch --profile` times each layer."
    )
