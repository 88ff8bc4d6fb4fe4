"""The files that a store reads although the job does not name them."""

from contextlib import suppress

from dtrain.data.array_files import label_file_of
from dtrain.data.image_list import image_folder_of
from dtrain.data.reading import Reading
from dtrain.data.store import locate, reading_from
from dtrain.errors import InputError
from dtrain.proto.input_pb2 import StoreProto
from dtrain.proto.job_pb2 import JobProto


def with_companions(job: JobProto) -> JobProto:
    """A copy of the job that names them all, so that they reach other hosts with the rest."""
    copy = JobProto()
    copy.CopyFrom(job)
    for layer in copy.neuralnet.layer:
        for conf in (layer, *layer.prefetch_conf.sublayers):
            # A layer of a phase that does not run may name anything.
            if not conf.srclayers and conf.store_conf.path:
                with suppress(InputError), reading_from(conf.store_conf.path):
                    _name_companions(conf.store_conf)
    return copy


def _name_companions(conf: StoreProto) -> None:
    reading = Reading.of(conf)
    backend, place = locate(conf.backend, conf.path, reading)
    if backend == "imagelist":
        conf.backend, conf.image_folder = backend, image_folder_of(place, reading)
    elif backend in ("idx", "numpy") and (labels := label_file_of(place, reading)):
        conf.label_file = str(labels)
