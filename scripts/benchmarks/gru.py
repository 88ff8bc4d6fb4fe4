"""CPU time of one forward and backward pass of a character model, against torch.nn.GRU.

Both run in this process on one thread, with no updater.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measure import alternate, print_table, summary

from dtrain.config.load import Conf, make_job
from dtrain.kernels.cpu import load_kernels
from dtrain.net.model import build_model
from dtrain.net.run.neural_net import LocalParams, NeuralNet
from dtrain.plan.plan import make_plan
from dtrain.ps.topology import Topology

VOCABULARY, STEPS, ROUNDS = 100, 50, 7
SIZES = [(16, 64), (32, 256), (50, 512)]  # Batch, and hidden units.
JOB = """
train_steps: 1
neuralnet {{
  unroll_len: {steps}
  layer {{ name: "data" type: kCharRNN char_rnn_conf {{ path: "{path}" batchsize: {batch} }} }}
  layer {{ name: "hot" type: kOneHot srclayers: "data" }}
  layer {{ name: "gru" type: kGRU srclayers: "hot" gru_conf {{ dim_hidden: {hidden} }} }}
  layer {{ name: "fc" type: kInnerProduct srclayers: "gru"
          innerproduct_conf {{ num_output: 100 }} }}
  layer {{ name: "loss" type: kSoftmaxLoss srclayers: "fc" }}
}}
"""


def ours(path: Path, batch: int, hidden: int):
    job = make_job(Conf(JOB.format(steps=STEPS, path=path, batch=batch, hidden=hidden), "job.conf"))
    plan = make_plan(job, build_model(job), Topology((0,), (0,)))
    specs, net = plan.model.params, plan.nets["train"]
    draw = partial(np.random.default_rng(0).uniform, -0.08, 0.08)
    params = LocalParams({name: draw(s.shape).astype(np.float32) for name, s in specs.items()})
    runner = NeuralNet(net, 0, specs, params, None, load_kernels(1), 0)
    return lambda: runner.run(0, net.graph.full_batch)


def theirs(batch: int, hidden: int):
    gru, scores = torch.nn.GRU(VOCABULARY, hidden), torch.nn.Linear(hidden, VOCABULARY)
    ids = torch.randint(VOCABULARY, (STEPS + 1, batch))

    def step():
        gru.zero_grad()
        scores.zero_grad()
        states, _ = gru(torch.nn.functional.one_hot(ids[:-1], VOCABULARY).float())
        torch.nn.functional.cross_entropy(scores(states).flatten(0, 1), ids[1:].ravel()).backward()

    return step


def milliseconds(step) -> float:
    step()
    began = time.process_time()
    step()
    return 1e3 * (time.process_time() - began)


if __name__ == "__main__":
    torch.set_num_threads(1)
    rows = []
    with tempfile.NamedTemporaryFile() as text:
        np.random.default_rng(0).integers(VOCABULARY, size=10**5, dtype=np.uint8).tofile(text)
        text.flush()
        for size in SIZES:
            steps = {"dtrain": ours(Path(text.name), *size), "PyTorch": theirs(*size)}
            times = alternate({n: partial(milliseconds, step) for n, step in steps.items()}, ROUNDS)
            rows.append([*size, *map(summary, times.values())])
    print_table(["Batch", "Hidden", "dtrain (ms)", "PyTorch (ms)"], rows)
