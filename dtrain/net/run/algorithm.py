"""Runs the `user_alg` of a job: code between a worker's net and its params."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dtrain.errors import RunError
from dtrain.kernels.protocol import Array
from dtrain.net.graph import BatchSizes
from dtrain.net.run.neural_net import LocalParams, NeuralNet
from dtrain.proto.job_pb2 import AlgProto
from dtrain.score import Score
from dtrain.user import contracts
from dtrain.user.calling import guarded, returned_array
from dtrain.user.code import current


class UserAlgorithm:
    """Stands in for a worker's train net, and runs it as often as the algorithm asks.

    The algorithm sees every param whole. Rows that this worker does not use are zeros.
    """

    def __init__(self, runner: NeuralNet, conf: AlgProto, end_pass: Callable[[], None]) -> None:
        """`end_pass` lets the bridges carry another pass."""
        self.runner, self.servers = runner, runner.params
        self.algorithm = current().make(conf.user_alg, contracts.Algorithm, conf.setting)
        self.end_pass = end_pass
        self.used = dict.fromkeys(used for task in runner.tasks for used in task.part.params)
        self.trained = [n for n, s in runner.specs.items() if not (s.frozen or s.is_statistic)]

    def prefetch(self, step: int, sizes: BatchSizes) -> None:
        """Nothing is read ahead, since nobody knows how many passes a step will take."""

    def run(self, step: int, sizes: BatchSizes) -> dict[str, Score]:
        """The scores and batch norm's statistics are those of the step's first pass."""
        specs, what = self.runner.specs, f"{type(self.algorithm).__name__}.gradients"
        values = {name: np.zeros(spec.shape, np.float32) for name, spec in specs.items()}
        for name, rows in self.used:
            values[name][rows.start : rows.stop] = self.servers.value(name, rows)
        passes: list[tuple[dict[str, Score], dict[str, Array]]] = []
        ours: list[BaseException] = []  # Such as the order to recover: no fault of the user's.

        def backprop(given: Mapping[str, Any]) -> dict[str, Array]:
            try:
                if passes:
                    self.end_pass()
                trial = LocalParams(values | self._checked(given, "backprop's params"))
                scores = self.runner.run(step, sizes, params=trial)
            except BaseException as error:
                ours.append(error)
                raise
            passes.append((scores, {} if passes else trial.gradients))
            return {name: trial.whole_gradient(name) for name in self.trained}

        params = {name: values[name].copy() for name in self.trained}
        try:
            with guarded(what):
                result = self.algorithm.gradients(step, params, backprop)
        finally:
            if ours:
                raise ours[0]
        if not passes:
            raise RunError(f"{what} never called backprop. Call it at least once in each step.")
        scores, first_gradients = passes[0]
        gradients = first_gradients | self._checked(result, f"the result of {what}")
        for name, all_rows in reversed(self.runner.rows_used.items()):
            for rows in all_rows:
                self.servers.gradient(name, rows)[...] = gradients[name][rows.start : rows.stop]
            self.servers.finish_gradient(name)
        return scores

    def _checked(self, arrays: Any, what: str) -> dict[str, Array]:
        if not isinstance(arrays, Mapping) or arrays.keys() != set(self.trained):
            raise RunError(f"{what} must be a dict with an array for each of {self.trained}.")
        return {
            name: returned_array(arrays[name], self.runner.specs[name].shape, f'"{name}" in {what}')
            for name in self.trained
        }
