"""Which methods of a worker or server are timed: its waits always, and more in a profiled job."""

from collections.abc import Callable
from typing import Any

from dtrain.comm.control import Control
from dtrain.comm.mailbox import Mailbox
from dtrain.layers.inputs import Input
from dtrain.plan.plan import Plan
from dtrain.runtime.profiler import Profiler
from dtrain.runtime.server import Server
from dtrain.runtime.worker import Worker
from dtrain.stopwatch import EVALUATE, INPUT, WAIT, Label, Stopwatch


def start_stopwatch(
    role: object, plan: Plan, control: Control, mailbox: Mailbox, is_profiled: bool
) -> Stopwatch:
    """Time a role that has joined a generation, and is about to run."""
    if isinstance(role, Server):
        watch = Profiler(plan, control, lambda: role.shard.oldest) if is_profiled else Stopwatch()
        watch.time(mailbox, "poll", lambda _: (WAIT, "gradients"))
    else:
        assert isinstance(role, Worker)
        watch = Profiler(plan, control, lambda: role.client.step) if is_profiled else Stopwatch()
        watch.time(mailbox, "poll", lambda _: (WAIT, mailbox.waiting_for or "any message"))
        watch.time(role, "evaluate", lambda phase, *_: (EVALUATE, phase))
        for net in role.nets.values():
            watch.time(net, "read", lambda layer, _: (INPUT, layer.written_name))
    if is_profiled:
        _time_details(watch, role, plan, mailbox)
    return watch


def _time_details(watch: Stopwatch, role: Server | Worker, plan: Plan, mailbox: Mailbox) -> None:
    if isinstance(role, Server):
        for owner in role.table, role.rows:
            watch.time(owner, "apply", lambda chunk, *_: ("update", plan.chunks[chunk].param))
    else:
        for phase, net in role.nets.items():
            watch.time(net, "forward", _layer_labels("forward" if phase == "train" else phase))
            watch.time(net, "backward", _layer_labels("backward"))
    watch.time(mailbox, "send", lambda *_: ("send", "messages"))


def _layer_labels(kind: str) -> Callable[..., Label]:
    def label(call: Any, *_: Any) -> Label:
        layer = call.part.layer
        return WAIT if isinstance(layer, Input) else kind, layer.written_name

    return label
