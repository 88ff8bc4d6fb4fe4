"""SINGA's fields that parse but do nothing in dtrain, or not what they once did."""

from collections.abc import Iterator

from google.protobuf.message import Message

from dtrain.config.fields import FieldIssue
from dtrain.proto import layer_pb2
from dtrain.proto.job_pb2 import JobProto

_UNUSED = "nor has it any in SINGA v0.3"
_INTERNAL = "dtrain works it out"
_REASONS = {
    "JobProto.reset_param_version": "params have no version apart from the step",
    "JobProto.debug": "layers' magnitudes are not shown",
    "JobProto.warmup_steps": "for a rising rate, set updater.learning_rate.warmup_steps",
    "JobProto.num_openblas_threads": "the workers share out the cores",
    "JobProto.resume": "launch with --resume to continue a run",
    "JobProto.id": "a job is known by its workspace",
    "NetProto.layer_group": _UNUSED,
    "LayerProto.share_src_blobs": "dtrain decides which layers work in place",
    "LayerProto.unroll_index": _INTERNAL,
    "LayerProto.num_partitions": "nworkers_per_group decides it",
    "ConvolutionProto.workspace_byte_limit": "it is a limit for cuDNN",
    "SoftmaxProto.num_softmax_per_instance": _UNUSED,
    **{
        f"MnistProto.{name}": _UNUSED
        for name in ("kernel", "sigma", "alpha", "beta", "gamma", "resize", "elastic_freq")
    },
    "SplitProto.num_splits": "every reader gets the source",
    "StoreProto.prefetching": "records are always read ahead",
    "StoreProto.encoded": "each record says whether it is encoded",
    "ClusterProto.poll_time": "processes wake as soon as a message comes",
    "ParamProto.id": _INTERNAL,
    "ParamProto.owner": _INTERNAL,
    "ParamProto.shape": "the layer decides its params' shapes",
    "ParamProto.partition_dim": "set it on the layer",
}


def legacy_fields(block: Message, prefix: str = "") -> Iterator[FieldIssue]:
    """The path of each such field that is written, and why it has no effect."""
    for field, content in block.ListFields():
        path = prefix + field.name
        if reason := _REASONS.get(field.full_name.removeprefix("dtrain.")):
            yield path, reason
        elif field.message_type:
            for child in content if field.is_repeated else [content]:
                yield from legacy_fields(child, f"{path}.")


def changed_defaults(job: JobProto) -> list[str]:
    """Notices for a job with the layer types of October 2015, which v0.3 no longer parses."""
    old_types = layer_pb2.kProtoRecord, layer_pb2.kCSVRecord, layer_pb2.kPrefetch
    if not any(layer.type in old_types for layer in job.neuralnet.layer):
        return []
    return [
        f'layer "{layer.name}" pools with stride 2. For October 2015\'s default, add stride: 1.'
        for layer in job.neuralnet.layer
        if layer.HasField("pooling_conf")
        if not any(field.name.startswith("stride") for field, _ in layer.pooling_conf.ListFields())
    ]
