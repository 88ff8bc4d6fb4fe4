"""The plan travels as what it is made from, and each process makes it again."""

from collections.abc import Iterable

from dtrain.layers.inputs import Survey
from dtrain.net.model import build_model
from dtrain.plan.hosts import Hosts
from dtrain.plan.plan import Plan, make_plan
from dtrain.proto.control_pb2 import Setup


def pack_setup(plan: Plan, first_step: int, loaded: Iterable[str]) -> Setup:
    surveys = [
        Setup.Survey(path=layer.conf.store_conf.path, **layer.survey._asdict())
        for graph in plan.model.graphs.values()
        for layer in graph.inputs
    ]
    return Setup(
        job=plan.job,
        surveys=surveys,
        worker_hosts=plan.hosts.workers,
        server_hosts=plan.hosts.servers,
        first_step=first_step,
        loaded=loaded,
    )


def unpack_plan(setup: Setup) -> Plan:
    surveys = {found.path: Survey(found.records, tuple(found.shape)) for found in setup.surveys}
    model = build_model(setup.job, lambda layer: surveys[layer.conf.store_conf.path])
    return make_plan(setup.job, model, Hosts(tuple(setup.worker_hosts), tuple(setup.server_hosts)))
