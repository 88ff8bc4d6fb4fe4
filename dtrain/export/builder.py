"""An ONNX graph, a node at a time. Its images are N,C,H,W."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from dtrain.kernels.protocol import Array


class Builder:
    """Collects the nodes and constants of an ONNX graph, and names their results."""

    def __init__(self, params: Mapping[str, Array]) -> None:
        self.params = params
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, TensorProto] = {}
        self.layer = ""  # What the next names start with.

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.add_several(operator, 1, *inputs, **attributes)[0]

    def add_several(self, operator: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        name = f"{self.layer}/{operator}_{len(self.nodes)}"
        outputs = [f"{name}:{port}" for port in range(count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, name, **attributes))
        return outputs

    def param(self, name: str) -> str:
        return self._keep(f"param/{name}", self.params[name])

    def floats(self, values: ArrayLike) -> str:
        return self._keep(f"constant/{len(self.constants)}", np.asarray(values, np.float32))

    def integers(self, *values: int) -> str:
        return self._keep(f"constant/{len(self.constants)}", np.array(values, np.int64))

    def flat(self, x: str) -> str:
        return self.add("Flatten", x)

    def affine(self, x: str, scale: float, shift: float = 0) -> str:
        x = x if scale == 1 else self.add("Mul", x, self.floats(scale))
        return x if shift == 0 else self.add("Add", x, self.floats(shift))

    def _keep(self, name: str, values: Array) -> str:
        if name not in self.constants:
            self.constants[name] = numpy_helper.from_array(values, name)
        return name
