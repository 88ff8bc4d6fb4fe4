from dtrain.controller.watchdog import FIRST_WORD_SECONDS, Watchdog
from dtrain.proto.control_pb2 import Heartbeat
from dtrain.ps.topology import SERVER, WORKER, Process
from dtrain.runtime.backend import LOADING

worker, server = Process(WORKER, 3), Process(SERVER, 0)


def test_a_process_gets_longer_for_its_first_word_and_for_loading_pytorch():
    watchdog = Watchdog(heartbeat_timeout=2, step_timeout=30)
    watchdog.expect(worker)
    watchdog.count_silence([worker], FIRST_WORD_SECONDS - 1)
    assert watchdog.silent_processes() == []
    watchdog.heard(worker, Heartbeat(waiting_for=LOADING))
    watchdog.count_silence([worker], FIRST_WORD_SECONDS - 1)
    assert watchdog.silent_processes() == []
    watchdog.heard(worker, Heartbeat())
    watchdog.count_silence([worker], 3)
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
        watchdog.advance(20)
    assert "for 30 s: worker 3 is busy; server 0 waits for worker 3" in watchdog.stall_report()
