import json
import os
import re
import signal
from itertools import pairwise

import pytest

from dtrain.proto.control_pb2 import Profile
from dtrain.ps.topology import SERVER, WORKER, Process
from dtrain.runtime.profiler import MOST_SPANS, TRACED_STEPS
from dtrain.workspace.profiles import Profiles
from tests.jobs import cluster, smooth_job

FIRST, SECOND = Process(WORKER, 0), Process(WORKER, 1)


def spans_by_process(run):
    events = json.loads((run.workspace / "trace.json").read_text())["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    spans = [event for event in events if event["ph"] == "X"]
    return {name: [span for span in spans if span["pid"] == pid] for pid, name in names.items()}


def test_a_profile_covers_every_process_and_changes_no_bit(runner, data):
    settings = *cluster(2, 2), f"train_steps={TRACED_STEPS + 5}"
    run = runner.train(smooth_job(data), *settings, flags=["--profile"])
    plain = runner.train(smooth_job(data), *settings)
    assert run.model_bytes == plain.model_bytes
    assert not (plain.workspace / "trace.json").exists()

    for row in "forward +conv", "backward +fc1", "test +fc2", r"wait +server \d", "whole step":
        assert re.search(rf"^{row}( +\d+\.\d+){{3}} *$", run.text, re.MULTILINE), run.text
    assert re.search(r"^update +fc1.weight", run.text, re.MULTILINE)
    spans = spans_by_process(run)
    assert list(spans) == ["worker 0", "worker 1", "server 0", "server 1"]
    for worker in "worker 0", "worker 1":
        steps = [span["args"]["step"] for span in spans[worker] if span["name"] == "backward conv"]
        assert steps == list(range(1, TRACED_STEPS + 1))
    assert any(span["cat"] == "update" for span in spans["server 1"])


def test_a_profile_outlives_a_fault_and_a_stop(runner, data):
    run = runner.start(smooth_job(data), *cluster(2), "train_steps=1000000", flags=["--profile"])
    os.kill(run.until_step(4).pid("worker", 1), signal.SIGKILL)
    run.until_step(run.lines()[-1]["step"] + 40).process.send_signal(signal.SIGINT)
    assert "whole step" in run.finish(130).text
    spans = spans_by_process(run)["server 0"]
    updates = sorted((span["ts"], span["dur"]) for span in spans if span["cat"] == "update")
    assert updates
    for (start, length), (following, _) in pairwise(updates):  # None is timed twice.
        assert start + length <= following


def test_tables_give_each_steps_share_and_what_is_left_over():
    profiles = Profiles()
    for process, steps, seconds in (FIRST, 2, 0.004), (FIRST, 2, 0.008), (SECOND, 1, 0.001):
        report = Profile(steps=steps, seconds=0.01, cpu_seconds=0.008)
        report.totals.add(kind="forward", name="fc", seconds=seconds, cpu_seconds=seconds / 2)
        profiles.add(process, report, 0)
    processes, rows = profiles.table(WORKER)
    assert processes == [FIRST, SECOND]
    assert [row.kind for row in rows] == ["forward", "other", "whole step"]
    figures = [figure for row in rows for figure in (*row.elapsed, row.cpu)]
    assert figures == pytest.approx([3, 1, 1, 2, 9, 5, 5, 10, 6])
    assert profiles.table(SERVER) == ([], [])


def test_the_trace_puts_all_hosts_on_one_clock_and_is_bounded():
    profiles = Profiles()
    for process, host, skew in (FIRST, "a", 5000), (SECOND, "b", -70):
        late = Profile(host=host, sent_at=103 + skew, spans=[Profile.Span(start=102 + skew)])
        profiles.add(process, late, received_at=103.5)
        profiles.add(process, Profile(host=host, sent_at=104 + skew), received_at=104)
    times = [event["ts"] for event in profiles.trace(100)["traceEvents"] if "ts" in event]
    assert times == [2e6, 2e6]
    profiles.add(FIRST, Profile(host="a", spans=[Profile.Span()] * MOST_SPANS), 0)
    assert len(profiles.spans) == MOST_SPANS
