"""Loads a job's user code, and refuses what is wrong with it before any process starts."""

from dtrain.errors import InputError, RunError, located
from dtrain.optim.schedules import learning_rate
from dtrain.optim.updaters import state_names
from dtrain.proto.job_pb2 import JobProto, kUserAlg
from dtrain.proto.updater_pb2 import kUserChange
from dtrain.user.code import Sources, UserCode, activate, current
from dtrain.user.contracts import Algorithm


def load_user_code(job: JobProto, kept: Sources | None) -> UserCode:
    """Layers and initialisers are checked where they are built."""
    activate(job, kept)
    with located("updater"):
        state_names(job.updater)
    if (schedule := job.updater.learning_rate).type == kUserChange:
        with located("updater.learning_rate"):
            try:
                learning_rate(schedule, 0)
            except RunError as error:
                raise InputError(str(error)) from None
    if (conf := job.train_one_batch).alg == kUserAlg:
        with located("train_one_batch"):
            current().make(conf.user_alg, Algorithm, conf.setting)
    return current()
