"""Large plans take work in proportion to their size, or are refused before any of it is done."""

import cProfile
import pstats

import numpy as np
import pytest

from dtrain.errors import InputError
from dtrain.layers.connection import Receive
from dtrain.net.partition.picture import draw
from dtrain.net.partition.placement import bridge_counts
from dtrain.plan.capacity import least_param_bytes
from dtrain.plan.summary import summarise
from dtrain.ps.topology import Topology
from dtrain.runtime.bridges import BridgeLayout
from tests.in_process import bridges_of, plan_of, random_params, run_step
from tests.jobs import CLASSES, inputs, job_text, layer, linear, parse_job
from tests.kernels.reference import ReferenceKernels
from tests.random_nets import RandomNet


def net(data, middle="kBatchNorm", rest="", width=8):
    return job_text(
        inputs(data, batch=4096)
        + linear("fc1", "data", width)
        + layer("middle", middle, "fc1")
        + linear("fc2", "middle", width)
        + linear("fc3", "fc2", CLASSES)
        + layer("loss", "kSoftmaxLoss", "fc3 data")
        + rest
    )


def calls_in(function):
    with cProfile.Profile() as profile:
        function()
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    ("middle", "rest", "width", "pieces"),
    [
        ("kBatchNorm", "", 8, 1),
        ("kBatchNorm", "auto_partition: true", 8, 4),
        ("kReLU", "", 2048, 1),
        ("kReLU", "partition_dim: 1", 8, 1),
    ],
)
def test_four_times_the_processes_take_at_most_four_times_the_calls(
    data, middle, rest, width, pieces
):
    def work(count):
        plan = plan_of(f"micro_batches: {pieces} {net(data, middle, rest, width)}", count, count)
        summarise(plan)
        least_param_bytes(plan, trains=True)
        assert BridgeLayout(plan).arena_bytes
        if middle == "kReLU":
            draw(plan.nets["train"])

    work(1)
    assert calls_in(lambda: work(256)) < 4.2 * calls_in(lambda: work(64))


def test_batch_norm_on_1024_workers_counts_every_pair_s_bytes(data):
    summary = summarise(plan_of(net(data), 1024))
    moments = 3 * 8 * 4  # They go one way and their sums the other, and count at both ends.
    assert summary["bridge_bytes_per_step"] == 1024 * 1023 * moments * 2 * 2


def test_each_bridge_of_batch_norm_has_a_place_of_its_own(data):
    plan = plan_of(f"micro_batches: 3 {net(data)}", hosts=Topology((0,) * 8, (0,), worker_groups=2))
    offsets = [
        BridgeLayout(plan).offset("train", bridge, piece, is_gradient, group)
        for bridge in bridges_of(plan.nets["train"])
        for piece, is_gradient, group in np.ndindex(3, 2, 2)
    ]
    assert len(offsets) == 4 * 3 * 12
    assert np.diff([*sorted(offsets), BridgeLayout(plan).arena_bytes]).min() >= 3 * 8 * 4


def test_a_worker_adds_batch_norm_s_sums_in_the_order_of_its_peers_and_its_own_last(data):
    """Another order would round differently, and change what existing jobs train to."""

    class Recording(ReferenceKernels):
        def add(self, arrays):
            orders.append([array.tobytes() for array in arrays])
            return super().add(arrays)

    orders, plan = [], plan_of(net(data).replace("4096", "12"), 3)
    run_step(plan, random_params(plan, np.float64), Recording())
    assert any(sorted(orders) == sorted([[b, c, a], [a, c, b], [a, b, c]]) for a, b, c in orders)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ("nworkers_per_group: 10000", "nworkers_per_group makes more than 4,096 workers"),
        ("nservers_per_group: 4097", "nservers_per_group makes more than 4,096 servers"),
        ("nworker_groups: 65 nworkers_per_group: 64", "nworker_groups makes more than 4,096"),
        ('host { name: "a" workers: 2000000000 }', "host asks for more than 4,096 workers"),
        ('host { name: "a" servers: 4000 } host { name: "b" servers: 97 }', "4,096 servers"),
    ],
)
def test_too_many_processes_are_refused(data, cluster, message):
    with pytest.raises(InputError, match=message):
        parse_job(f"cluster {{ {cluster} }} {net(data)}", "job.conf")


@pytest.mark.parametrize(
    ("top", "rest", "workers", "message"),
    [
        ("", "partition_dim: 1", 1024, r'limit of 200,000. The most lead to layer "fc2"'),
        ("", "unroll_len: 100", 1024, "512,000 parts on 1,024 workers, past the limit of 500,000"),
        ("micro_batches: 4096", "unroll_len: 100", 1, "limit of 1,000,000 for their product"),
        ("", "unroll_len: 1000 MANY", 1, "105,001 layers.*past the limit of 100,000"),
    ],
)
def test_a_plan_past_a_limit_is_refused_before_it_is_made(data, top, rest, workers, message):
    rest = rest.replace("MANY", "".join(layer(f"l{n}", "kReLU", "fc1") for n in range(100)))

    def refuse():
        with pytest.raises(InputError, match=message):
            plan_of(f"{top} {net(data, 'kReLU', rest, width=1024)}", workers)

    assert calls_in(refuse) < 2_000_000


def test_a_picture_with_too_many_arrows_is_refused(data):
    with pytest.raises(InputError, match="over 200,000 arrows"):
        draw(plan_of(net(data), 500).nets["train"])


@pytest.mark.parametrize("seed", range(40))
def test_the_count_of_bridges_is_never_too_low(seed, data):
    random = RandomNet(seed, data)
    plan = plan_of(random.job, random.workers)
    made = plan.nets["train"]
    counts = bridge_counts(made.graph, plan.placements["train"], random.workers)
    assert counts.total() >= sum(isinstance(part.layer, Receive) for part in made.parts)
