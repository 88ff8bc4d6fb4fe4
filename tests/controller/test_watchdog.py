from dtrain.comm.pipe import HEARTBEAT_SECONDS
from dtrain.controller.status import Stalls
from dtrain.controller.watchdog import Watchdog
from dtrain.hosts.silence import STARTUP_SECONDS
from dtrain.proto.control_pb2 import Heartbeat
from dtrain.ps.topology import SERVER, WORKER, Process
from dtrain.workspace.activity import Activity

worker, server = Process(WORKER, 3), Process(SERVER, 0)


def wait(watchdog, seconds):
    for _ in range(round(seconds / HEARTBEAT_SECONDS)):
        watchdog.tick([worker, server])
        watchdog.stall.tick()


def test_a_process_gets_longer_for_its_first_heartbeat_and_while_it_loads_code():
    watchdog = Watchdog(heartbeat_timeout=2, step_timeout=30)
    watchdog.expect(worker)
    wait(watchdog, STARTUP_SECONDS - 1)
    assert watchdog.silent_processes() == []
    watchdog.heard(worker, Heartbeat(is_loading=True))
    wait(watchdog, STARTUP_SECONDS - 1)
    assert watchdog.silent_processes() == []
    watchdog.heard(worker, Heartbeat())
    wait(watchdog, 3)
    assert watchdog.silent_processes() == [worker]


def test_a_stall_names_who_waits_for_whom():
    watchdog = Watchdog(heartbeat_timeout=2, step_timeout=30)
    watchdog.is_starting = False
    watchdog.expect(worker)
    watchdog.expect(server)
    for progress in (1, 2, 2):
        assert watchdog.stall_report() is None
        watchdog.heard(server, Heartbeat(waiting_for="worker 3"))
        watchdog.heard(worker, Heartbeat(progress=progress))
        wait(watchdog, 20)
    assert "for 30 s: worker 3 is busy; server 0 waits for worker 3" in watchdog.stall_report()


def test_a_stall_names_the_busy_or_the_silent_and_is_announced_once():
    activity, notices, silence = Activity(), [], {worker: 0, server: 0}
    stalls = Stalls(str, silence.get, notices.append)
    activity.add(worker, Heartbeat(seconds={"input": 9, "compute": 1}))
    activity.add(server, Heartbeat(seconds={"wait": 10}, waiting_for="worker 3"))
    assert stalls.check(0, [worker, server], activity) is None
    for seconds in (20, 40, 60):
        stall = stalls.check(seconds, [worker, server], activity)
        assert stall == {"seconds": seconds, "waiting_for": "worker 3, which is reading records"}
    assert notices == [
        "Nothing has moved for 40 s. Waiting for worker 3, which is reading records."
    ]
    silence[server] = 5
    stall = stalls.check(65, [worker, server], activity)
    assert stall["waiting_for"] == "server 0, which is silent"
