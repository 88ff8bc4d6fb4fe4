"""Carries params, gradients and bridged tensors between NumPy and a back end's own arrays."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from dtrain.kernels.protocol import Array, Kernels
from dtrain.layers.base import Link
from dtrain.layers.shapes import Shape
from dtrain.ps.params import Params, ParamSpec


class DeviceParams:
    """`Params` on a device. A param's rows are copied once each way in a step."""

    host: Params

    def __init__(
        self,
        kernels: Kernels,
        specs: Mapping[str, ParamSpec],
        written: Mapping[str, Collection[range]],
    ) -> None:
        """`written` has the rows of each gradient that this worker writes."""
        self.kernels, self.specs, self.written = kernels, specs, written
        self.values: dict[tuple[str, range], Array] = {}
        self.gradients: dict[str, tuple[int, Array]] = {}  # The first row, and those from there.

    def refresh(self, host: Params) -> None:
        """Take values from here on, since they may have changed."""
        self.host = host
        self.values = {key: v for key, v in self.values.items() if self.specs[key[0]].frozen}

    def value(self, name: str, rows: range) -> Array:
        if (name, rows) not in self.values:
            self.values[name, rows] = self.kernels.upload(self.host.value(name, rows))
        return self.values[name, rows]

    def gradient(self, name: str, rows: range) -> Array:
        if name not in self.gradients:
            first = min(used.start for used in self.written[name])
            count = max(used.stop for used in self.written[name]) - first
            self.gradients[name] = first, self.kernels.zeros((count, *self.specs[name].shape[1:]))
        first, gradient = self.gradients[name]
        return gradient[rows.start - first : rows.stop - first]

    def finish_gradient(self, name: str) -> None:
        for rows in self.written[name]:
            self.kernels.download(self.gradient(name, rows), self.host.gradient(name, rows))
        self.host.finish_gradient(name)


class DeviceLink(NamedTuple):
    """A `Link` for tensors on a device."""

    kernels: Kernels
    host: Link

    def send(self, tensor: Array) -> None:
        self.host.send(self.kernels.download(tensor))

    def receive(self, shape: Shape) -> Array:
        return self.kernels.upload(self.host.receive(shape))
