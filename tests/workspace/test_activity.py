from dtrain.proto.control_pb2 import Heartbeat
from dtrain.ps.topology import WORKER, Process
from dtrain.stopwatch import Stopwatch
from dtrain.workspace.activity import Activity

worker = Process(WORKER, 1)


def test_a_wait_within_an_evaluation_counts_as_evaluation(monkeypatch):
    now = [0]
    monkeypatch.setattr("dtrain.stopwatch.monotonic", lambda: now[0])

    class Role:
        def wait(self, seconds):
            now[0] += seconds
            return watch.seconds()

        def evaluate(self):
            self.wait(20)

    role, watch = Role(), Stopwatch()
    watch.time(role, "wait", lambda _: ("wait", ""))
    watch.time(role, "evaluate", lambda: ("evaluate", ""))
    now[0] += 1
    role.evaluate()
    assert role.wait(300) == {"compute": 1, "evaluate": 20, "wait": 300, "input": 0}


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
