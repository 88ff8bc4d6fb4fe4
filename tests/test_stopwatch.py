from dtrain.stopwatch import Stopwatch


def test_only_the_outermost_span_of_a_counted_kind_counts(monkeypatch):
    now = [0]
    monkeypatch.setattr("dtrain.stopwatch.monotonic", lambda: now[0])
    watch = Stopwatch()

    def spend(seconds, *kinds):
        for kind in kinds:
            watch.start(kind, "")
        now[0] += seconds
        for _ in kinds:
            watch.stop()

    spend(1, "forward")
    spend(20, "evaluate", "wait")
    spend(300, "forward", "wait")
    assert watch.seconds() == {"compute": 1, "evaluate": 20, "wait": 300, "input": 0}
