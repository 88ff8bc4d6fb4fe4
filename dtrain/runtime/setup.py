"""The plan travels as what it is made from, and each process makes it again."""

from collections.abc import Mapping

from dtrain.config.files import with_paths
from dtrain.data.dataset_info import DatasetInfo
from dtrain.errors import RunError
from dtrain.net.model import build_model
from dtrain.plan.plan import Plan, make_plan
from dtrain.proto.control_pb2 import Setup
from dtrain.ps.topology import Topology


def pack_plan(plan: Plan, paths: Mapping[str, str]) -> Setup:
    """For a host that has the job's inputs at these paths."""
    job = with_paths(plan.job, lambda path: paths.get(path, path))
    code = {paths.get(path, path): text for path, text in plan.model.user_code.sources.items()}
    job.user_code[:] = code
    return Setup(
        job=job,
        dataset_infos=[layer.info.to_json() for layer in plan.model.inputs],
        user_code=code,
        worker_hosts=plan.topology.workers,
        server_hosts=plan.topology.servers,
        plan_digest=plan.digest,
    )


def unpack_plan(setup: Setup) -> Plan:
    infos = map(DatasetInfo.from_json, setup.dataset_infos)
    model = build_model(setup.job, lambda layer: next(infos), setup.user_code)
    groups = setup.job.cluster.nworker_groups, setup.job.cluster.nserver_groups
    topology = Topology(tuple(setup.worker_hosts), tuple(setup.server_hosts), *groups)
    plan = make_plan(setup.job, model, topology)
    if plan.digest != setup.plan_digest:
        raise RunError(
            "it derives another plan than the launcher. Either dtrain was changed after the "
            "launch, or user code gives other shapes there. Make them agree, and resume."
        )
    return plan
