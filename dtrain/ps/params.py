"""What the parameter server knows of a param, and how a model gets at its params."""

import math
from dataclasses import dataclass
from typing import Protocol

from dtrain.kernels.protocol import Array
from dtrain.proto.updater_pb2 import ParamGenProto

FLOAT_BYTES = 4


@dataclass(frozen=True)
class ParamSpec:
    """A whole param. It is always cut along its first axis, into rows."""

    name: str
    shape: tuple[int, ...]
    init: ParamGenProto
    lr_scale: float
    wd_scale: float
    is_statistic: bool = False  # The workers say how it changes, and no updater touches it.
    measuring_layers: int = 0  # The layers whose changes to a statistic are averaged.
    is_sparse: bool = False  # Only the rows that a step reads travel and change.

    @property
    def row_size(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * FLOAT_BYTES

    @property
    def frozen(self) -> bool:
        return self.measuring_layers == 0 if self.is_statistic else self.lr_scale == 0


class Params(Protocol):
    """Where a model finds its dense params and leaves their gradients. Any call may wait."""

    def value(self, name: str, rows: range) -> Array:
        """This step's value. Ask again in each step, and never write: it may be the server's."""

    def gradient(self, name: str, rows: range) -> Array:
        """The array to write this step's gradient to. It holds old data, so write all of it."""

    def finish_gradient(self, name: str) -> None:
        """Nothing more will be added to it in this step."""
