"""Recognises Caffe's prototxt files, whose syntax is the same as a conf's."""

from collections.abc import Sequence

_SOLVER_FIELDS = {"net", "train_net", "net_param", "train_net_param", "max_iter", "lr_policy"}
_DTRAIN_FIELDS = {"neuralnet", "updater", "train_steps", "srclayers", "nworkers_per_group", "host"}
_HINT = (
    "which dtrain cannot read. Rewrite the net and its solver as one job.conf, with the table in "
    "docs/from-singa-and-caffe.md. `dtrain init DIR` writes a job to start from."
)


def caffe_problem(tokens: Sequence[str]) -> str | None:
    """What to say of a file that failed to parse, if it is a net or solver of Caffe's."""
    words = set(tokens)
    if words & _DTRAIN_FIELDS:
        return None
    if words & _SOLVER_FIELDS:
        return f"this is a Caffe solver, {_HINT}"
    if words & {"layer", "layers"} and words & {"bottom", "top"}:
        return f"this is a Caffe net, {_HINT}"
    return None
