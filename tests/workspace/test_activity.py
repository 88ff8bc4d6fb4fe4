from dtrain.proto.control_pb2 import Heartbeat
from dtrain.ps.topology import WORKER, Process
from dtrain.workspace.activity import Activity

worker = Process(WORKER, 1)


def test_warming_up_and_waiting_for_a_dead_process_are_left_out():
    activity = Activity()
    for first, beats in (
        (0, [(1, 50, 0), (2, 60, 0), (4, 62, 1), (4, 62, 99)]),
        (4, [(6, 9, 9), (7, 10, 11)]),
    ):
        activity.begin(first)
        for step, compute, wait in beats:
            seconds, sent = {"compute": compute, "wait": wait}, {"server 0": 8 * (step - first)}
            activity.add(worker, Heartbeat(step=step, seconds=seconds, sent_bytes=sent))
    usage = activity.usage[worker]
    assert (usage.steps, usage.seconds["compute"], usage.seconds["wait"]) == (3, 3, 3)
    assert usage.sent_bytes == {"server 0": 24}
