"""The forms in which dense tensors travel. To add one, derive from Codec and list it in CODECS."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from dtrain.comm.arena import Arena
from dtrain.kernels.protocol import Array
from dtrain.proto import cluster_pb2
from dtrain.ps.layout import ArenaLayout, Span


class Codec(ABC):
    """One tensor in the arena: its flat float32 `values`, and the `encoded` form that is sent.

    A subclass sets `span` and `encoded`. A codec serves values, gradients and syncs alike. Its
    size is fixed, at most half that of float32, and any state that it keeps is lost in a recovery.
    """

    is_in_place: ClassVar[bool] = False  # Whether those two are the same memory.
    encoded: Array
    span: Span  # Of `encoded`.

    def __init__(self, arena: Arena, layout: ArenaLayout, place: Span) -> None:
        self.values = arena.floats(place)

    @staticmethod
    @abstractmethod
    def encoded_bytes(nbytes: int) -> int:
        """For this many bytes of float32."""

    def encode(self, values: Array) -> None:
        if values is not self.encoded:
            self.encoded[:] = values

    def decode(self, out: Array) -> None:
        out[:] = self.encoded

    def add_to(self, total: Array) -> None:
        total += self.encoded

    @classmethod
    def summands(cls, tensors: Sequence[Self]) -> list[Array]:
        """Float32 arrays that add up to the sum of these tensors, taken in their order."""
        tensors[0].decode(total := np.empty_like(tensors[0].values))
        for tensor in tensors[1:]:
            tensor.add_to(total)
        return [total]


class Float32(Codec):
    is_in_place = True

    def __init__(self, arena: Arena, layout: ArenaLayout, place: Span) -> None:
        super().__init__(arena, layout, place)
        self.encoded, self.span = self.values, place

    @staticmethod
    def encoded_bytes(nbytes: int) -> int:
        return nbytes

    @classmethod
    def summands(cls, tensors: Sequence[Self]) -> list[Array]:
        return [tensor.values for tensor in tensors]  # The updater adds them in its one pass.


class BFloat16(Codec):
    """The upper half of each float32, rounded to the nearest, with ties to even."""

    def __init__(self, arena: Arena, layout: ArenaLayout, place: Span) -> None:
        from ml_dtypes import bfloat16

        super().__init__(arena, layout, place)
        self.span = layout.encoded(place)
        self.encoded = arena.array(self.span.offset, self.values.shape, bfloat16)

    @staticmethod
    def encoded_bytes(nbytes: int) -> int:
        return nbytes // 2


# By the cluster's `compression`.
CODECS: dict[int, type[Codec]] = {cluster_pb2.kNone: Float32, cluster_pb2.kBFloat16: BFloat16}
