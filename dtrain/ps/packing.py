"""Tensors as they travel: float32, or packed as bfloat16."""

from dtrain.comm.arena import Arena
from dtrain.kernels.protocol import Array
from dtrain.ps.layout import Span


def wire_array(arena: Arena, span: Span, is_packed: bool) -> Array:
    """A flat view. Assigning to a packed one rounds to the nearest, and ties to even."""
    if not is_packed:
        return arena.floats(span)
    from ml_dtypes import bfloat16

    return arena.array(span.offset, (span.nbytes // 2,), bfloat16)
