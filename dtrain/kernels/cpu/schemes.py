"""Winograd's schemes: a few outputs of a short filter from fewer products than the direct sum.

    y = A' ((G g) * (B' d))

d is a run of inputs, g the filter and y the outputs. Each of G g and B' d holds one value for each
point at which the scheme evaluates polynomials: 0, pairs of opposite points, and infinity.
"""

from typing import NamedTuple

import numpy as np

from dtrain.kernels.protocol import Array


class Scheme(NamedTuple):
    """Winograd's F(outputs, taps), with the points 0, plus and minus `pairs`, and infinity."""

    outputs: int
    taps: int
    pairs: tuple[float, ...]

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    def matrices(self) -> list[Array]:
        """B', G and A, in the order of INPUT, FILTER and OUTPUT. Each has a row for each point."""
        finite = np.array([0, *(sign * point for point in self.pairs for sign in (1, -1))])
        others = [np.delete(finite, i) for i in range(len(finite))]
        inputs = [np.append(np.poly(roots)[::-1], 0) for roots in others]
        scales = [np.prod(point - roots) for point, roots in zip(finite, others, strict=True)]

        def powers(count: int) -> Array:
            return np.vstack([np.vander(finite, count, increasing=True), np.eye(count)[-1]])

        return [
            np.vstack([*inputs, np.poly(finite)[::-1]]),
            powers(self.taps) / np.array([*scales, 1])[:, None],
            powers(self.outputs),
        ]

    def matrix_number(self, role: int) -> int:
        """How a kernel is told which matrix to use."""
        return SCHEMES.index(self) * len(ROLES) + role


ROLES = INPUT, FILTER, OUTPUT = range(3)

# Points near 1 whose powers are exact in float32 keep the rounding errors small.
SCHEMES = (Scheme(2, 3, (1,)), Scheme(4, 3, (0.625, 1.5)), Scheme(4, 5, (0.5, 1, 2)))
