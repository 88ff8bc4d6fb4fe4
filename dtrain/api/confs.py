"""Jobs and clusters as Python programs give them: files, text, dicts or composed nets."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from dtrain.config.load import Conf, make_job, read_conf
from dtrain.config.values import fields_text, setting_text
from dtrain.errors import InputError
from dtrain.nn.compose import Job, Tensor
from dtrain.proto.job_pb2 import JobProto

JobLike: TypeAlias = str | os.PathLike[str] | Job | Tensor
ClusterLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]


def job_of(job: JobLike, cluster: ClusterLike | None, settings: Mapping[str, Any]) -> JobProto:
    job = Job(job) if isinstance(job, Tensor) else job
    conf = Conf(str(job), "the composed net") if isinstance(job, Job) else _conf(job, "job")
    if isinstance(cluster, Mapping):
        cluster = fields_text(cluster, JobProto().cluster.DESCRIPTOR)
    changes = [setting_text(path, value) for path, value in settings.items()]
    return make_job(conf, None if cluster is None else _conf(cluster, "cluster"), changes)


def _conf(given: object, what: str) -> Conf:
    """Conf text has a colon or a brace, unless it is empty. Such a file name wins if it exists."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"the {what} is a {type(given).__name__}. Give a path, or the file's text."
        )
    is_text = isinstance(given, str) and (not given or any(mark in given for mark in ":{\n"))
    if is_text and not os.path.lexists(given):
        return Conf(str(given), f"the {what} text")
    return read_conf(Path(given))
