"""The input of a character model."""

from functools import cached_property
from pathlib import Path

import numpy as np

from dtrain.config.checks import SAMPLING_JOB
from dtrain.data.dataset_info import DatasetInfo
from dtrain.data.files import InputFile
from dtrain.data.formats.text import Text, distinct_bytes, numbering, open_text, show_bytes
from dtrain.errors import InputError
from dtrain.kernels.protocol import Array
from dtrain.layers.base import Context, Layer, register
from dtrain.layers.checks import require_at_least
from dtrain.layers.inputs import Input
from dtrain.layers.shapes import Shape
from dtrain.proto.layer_pb2 import LayerProto


@register("kCharRNN")
class TextInput(Input):
    """A text as batches of ids. Row i reads stream i window by window; output j is the j-th ids.

    A record is a window, and the classes are the vocabulary: one Latin-1 character for each byte.
    """

    conf_field = "char_rnn_conf"
    # Known only where the text was read.
    _present = b""
    _lacks_vocabulary_file = False

    def __init__(self, conf: LayerProto) -> None:
        super().__init__(conf)
        self.batch_size, self.length = conf.char_rnn_conf.batchsize, conf.char_rnn_conf.unroll_len
        require_at_least(1, batchsize=self.batch_size, unroll_len=self.length)
        self.path, self.vocab_path = conf.char_rnn_conf.path, conf.char_rnn_conf.vocab_path

    def read_info(self) -> DatasetInfo:
        stream = len(self._text) // self.batch_size
        if stream <= self.length:
            raise InputError(
                f"{self.path} has {len(self._text):,} bytes, but {self.batch_size} streams of "
                f"over {self.length} need {self.batch_size * (self.length + 1):,}. Lower batchsize "
                "or unroll_len, or give a longer text."
            )
        self._present = distinct_bytes(self._text)
        vocabulary = bytes(sorted(self._present))
        if self.vocab_path and Path(self.vocab_path).exists():
            vocabulary = distinct_bytes(open_text(Path(self.vocab_path)))
            self._require_within(vocabulary, self.vocab_path, "Add them, or leave vocab_path out.")
        elif self.vocab_path:
            self._lacks_vocabulary_file = True
        windows = -(-stream // self.length) * self.batch_size
        return DatasetInfo(windows, (self.length,), class_names=tuple(vocabulary.decode("latin-1")))

    def notices(self) -> list[str]:
        derived = f"{self.vocab_path} does not exist, so the vocabulary comes from the text."
        return [derived] * self._lacks_vocabulary_file

    def setup(self) -> None:
        self.class_names = self.info.class_names

    def adopt_classes(self, names: tuple[str, ...]) -> None:
        super().adopt_classes(names)
        hint = "Remove them, or join both texts in one file and name that as the vocab_path."
        self._require_within(self.vocabulary, "the training vocabulary", hint)

    def require_classes(self, classes: int) -> None:
        if classes < (size := len(self.class_names)):
            raise InputError(
                f"it gets {classes} scores, but the vocabulary of {self.path} has {size} bytes. "
                f"Set the last layer's num_output to {size}."
            )

    @property
    def vocabulary(self) -> bytes:
        return "".join(self.class_names).encode("latin-1")

    def reshape(self) -> list[Shape]:
        return [()] * (self.length + 1)

    def port_at(self, time: int) -> int:
        if time >= self.length:
            raise InputError(
                f'it has more time steps than the {self.length} that "{self.name}" reads. Raise '
                "char_rnn_conf.unroll_len, or leave it out."
            )
        return time

    def files(self) -> list[InputFile]:
        return [InputFile(self.path, is_read_in_place=True)]

    def read(self, context: Context, step: int) -> list[Array]:
        text, windows = self._text, self.info.records // self.batch_size
        starts = context.rows[0] * (len(text) // self.batch_size) + step % windows * self.length
        # A stream's last window runs on into the next stream, or round to the first.
        ids = self._ids[text[np.add.outer(np.arange(self.length + 1), starts) % len(text)]]
        if (ids < 0).any():
            raise InputError(f"{self.path} has changed since the job began. Restore it.")
        return list(context.kernels.upload(ids))

    def _require_within(self, vocabulary: bytes, owner: str, hint: str) -> None:
        if unknown := self._present.translate(None, vocabulary):
            raise InputError(f"{owner} lacks {show_bytes(unknown)} of {self.path}. {hint}")

    @cached_property
    def _text(self) -> Text:
        if not self.path:
            raise InputError('it has no text. Add char_rnn_conf { path: "..." batchsize: 32 }.')
        return open_text(Path(self.path))

    @cached_property
    def _ids(self) -> Array:
        return numbering(self.vocabulary)


@register("kRNNDummy", "kCharRNNOutput")
class Sampling(Layer):
    """Refuses SINGA's layers for sampling text, whose work `dtrain generate` does."""

    def __init__(self, conf: LayerProto) -> None:
        super().__init__(conf)
        raise InputError(f"a {self.type_name} belongs to {SAMPLING_JOB}")
