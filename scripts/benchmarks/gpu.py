"""A step of dtrain on one GPU beside eager and compiled PyTorch on the same GPU, in float32."""

import argparse
import statistics
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from measure import LINES, alternate, launch, print_table, summary
from nets import NETS, chain_job
from peers import COMPILED, EAGER, Peer

BATCHES = {"vgg": 256}  # Where it is not the net's own.


def compare(net: str, job: str, batch: int, options: argparse.Namespace) -> dict[str, list[float]]:
    settings = [f"cluster.n{role}s_per_group=1" for role in ("worker", "server")]
    settings += [f"gpu={options.gpu}", "cudnn_search=true"]
    contenders = {"dtrain": lambda: launch(job, *settings, steps=options.steps).step_ms}
    with ExitStack() as stack:
        for form in options.forms:
            peer = stack.enter_context(Peer(net, form, f"--gpu={options.gpu}", f"--batch={batch}"))
            peer.step_ms(1)  # It compiles and searches now, while nothing else is timed.
            contenders[form] = partial(peer.step_ms, options.steps)
        return alternate(contenders, options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=["lenet", "cifar", "vgg"], help=", ".join(NETS))
    parser.add_argument("--gpu", type=int, default=0, help="-1 tries the script on CPU tensors")
    parser.add_argument("--forms", nargs="+", choices=[EAGER, COMPILED], default=[EAGER, COMPILED])
    parser.add_argument("--steps", type=int, default=20 * LINES, help="in a round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.nets) - set(NETS):
        parser.error(f"there is no net called {unknown.pop()}. Choose from {', '.join(NETS)}.")
    if options.steps < LINES:
        parser.error(f"--steps must be {LINES} or more.")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for net in options.nets:
            layers, batch, shape = NETS[net]
            batch = BATCHES.get(net, batch)
            times = compare(net, chain_job(Path(folder), layers, batch, shape), batch, options)
            ours, *theirs = map(statistics.median, times.values())
            speed_ups = [f"{ms / ours:.2f}" for ms in theirs]
            rows.append([net, batch, *map(summary, times.values()), *speed_ups])
    print(f"gpu: {options.gpu}. Medians (least-most) of {options.rounds} rounds.\n")
    columns = [f"{name}, ms" for name in ("dtrain", *options.forms)]
    print_table(["net", "batch", *columns, *(f"speed-up over {f}" for f in options.forms)], rows)


if __name__ == "__main__":
    main()
