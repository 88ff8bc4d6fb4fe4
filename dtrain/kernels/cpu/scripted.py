"""What the algorithms for convolution share: each pass is a script, written at its first use."""

import math
from functools import cached_property

from dtrain.kernels.cpu.library import Library, Place, Script, empty
from dtrain.kernels.protocol import Array, Window


class ScriptedConvolution:
    """A subclass writes the three passes, for arrays that are not empty."""

    def __init__(
        self, library: Library, x_shape: tuple[int, ...], filters: int, window: Window, groups: int
    ) -> None:
        self.library, self.filters, self.window, self.groups = library, filters, window, groups
        self.batch, height, width, self.channels = self.x_shape = x_shape
        if self.channels % groups or filters % groups:
            raise ValueError(f"{groups} groups do not divide {self.channels} and {filters}")
        self.depth = self.channels // groups * math.prod(window.kernel)
        self.out_size = window.output_size(height, width)
        self.y_shape = (self.batch, *self.out_size, filters)
        self._sizes = math.prod(x_shape), filters * self.depth, math.prod(self.y_shape)
        self._weight_gradients: dict[bool, Script] = {}

    def write_forward(self, script: Script, x: Place, weight: Place, y: Place, bias: Place) -> None:
        raise NotImplementedError

    def write_input_gradient(self, script: Script, dx: Place, weight: Place, dy: Place) -> None:
        raise NotImplementedError

    def write_weight_gradient(
        self, script: Script, x: Place, out: Place, dy: Place, accumulate: bool
    ) -> None:
        raise NotImplementedError

    def forward(self, x: Array, weight: Array, bias: Array | None) -> Array:
        y = empty(*self.y_shape)
        self._forward.play(x, weight, y, bias)
        return y

    def input_gradient(self, dy: Array, weight: Array) -> Array:
        dx = empty(*self.x_shape)
        self._input_gradient.play(dx, weight, dy)
        return dx

    def weight_gradient(self, x: Array, dy: Array, out: Array, accumulate: bool) -> None:
        if accumulate not in self._weight_gradients:
            script = Script(self.library, *self._sizes)
            x_place, out_place, dy_place = script.operands
            if dy_place.size:
                self.write_weight_gradient(script, x_place, out_place, dy_place, accumulate)
            elif not accumulate:
                script.clear(out_place)
            self._weight_gradients[accumulate] = script
        self._weight_gradients[accumulate].play(x, out, dy)

    @cached_property
    def _forward(self) -> Script:
        script = Script(self.library, *self._sizes, self.filters)
        if all(self.y_shape):
            self.write_forward(script, *script.operands)
        return script

    @cached_property
    def _input_gradient(self) -> Script:
        script = Script(self.library, *self._sizes)
        if all(self.y_shape):
            self.write_input_gradient(script, *script.operands)
        else:
            script.clear(script.operands[0])
        return script
