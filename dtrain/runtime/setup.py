"""The plan travels as what it is made from, and each process makes it again."""

from collections.abc import Iterable

from dtrain.data.survey import Survey
from dtrain.net.model import build_model
from dtrain.plan.hosts import Hosts
from dtrain.plan.plan import Plan, make_plan
from dtrain.proto.control_pb2 import Setup


def pack_setup(plan: Plan, first_step: int, loaded: Iterable[str]) -> Setup:
    graphs = plan.model.graphs.values()
    return Setup(
        job=plan.job,
        surveys=[layer.survey.to_json() for graph in graphs for layer in graph.inputs],
        worker_hosts=plan.hosts.workers,
        server_hosts=plan.hosts.servers,
        first_step=first_step,
        loaded=loaded,
    )


def unpack_plan(setup: Setup) -> Plan:
    surveys = map(Survey.from_json, setup.surveys)
    model = build_model(setup.job, lambda layer: next(surveys))
    return make_plan(setup.job, model, Hosts(tuple(setup.worker_hosts), tuple(setup.server_hosts)))
