from dtrain.ps.server.shard import (
    Apply,
    Fetched,
    Halted,
    Limited,
    Publish,
    Pushed,
    Reached,
    Shard,
    Snapshot,
    Started,
)


def shard(contributors, workers, last=10, every=100):
    made = Shard(contributors, workers, 0, last, lambda step: step % every == 0)
    assert made.handle(Started(0)) == [Publish(chunk, 0) for chunk in contributors]
    return made


def applied(chunk, step):
    return [Apply(chunk, step, step), Publish(chunk, step + 1)]


def test_a_chunk_is_applied_once_all_its_contributors_have_pushed():
    server = shard({0: [0, 1]}, 2)
    assert server.handle(Pushed(0, 0, [0])) == []
    assert server.handle(Pushed(0, 0, [0])) == []
    assert server.awaited_workers() == {1}
    assert server.handle(Pushed(1, 0, [0])) == applied(0, 0)
    assert server.handle(Pushed(1, 0, [0])) == []


def test_no_chunk_moves_on_before_the_previous_step_is_committed():
    server = shard({0: [0]}, 2)
    server.handle(Pushed(1, 0, []))
    assert server.handle(Pushed(0, 0, [0])) == applied(0, 0)
    assert server.handle(Pushed(0, 1, [0])) == []
    assert server.awaited_workers() == {1}
    assert server.handle(Pushed(1, 1, [])) == applied(0, 1)


def test_a_step_that_is_redone_is_answered_but_not_applied_again():
    server = shard({0: [0], 1: [0]}, 1)
    assert server.handle(Pushed(0, 0, [0])) == applied(0, 0)
    server.handle(Halted())
    assert server.handle(Started(0)) == [Publish(0, 0), Publish(1, 0)]
    assert server.handle(Pushed(0, 0, [0, 1])) == [Publish(0, 1), *applied(1, 0)]


def test_a_checkpoint_is_copied_only_if_training_overtakes_it_and_only_one_at_a_time():
    server = shard({0: [0]}, 1, every=1)
    assert server.handle(Pushed(0, 0, [0])) == [*applied(0, 0), Reached(1)]
    server.handle(Fetched([0], 1))
    assert server.handle(Pushed(0, 1, [0])) == [*applied(0, 1), Reached(2)]
    assert server.handle(Pushed(0, 2, [0])) == [Snapshot(0, 2), *applied(0, 2), Reached(3)]
    assert server.handle(Pushed(0, 3, [0])) == []
    assert server.handle(Fetched([0], 2)) == [Snapshot(0, 3), *applied(0, 3), Reached(4)]


def test_an_early_end_holds_chunks_until_it_is_moved():
    server = shard({0: [0]}, 1)
    assert server.handle(Limited(0, 0)) == [Reached(0)]
    assert server.handle(Pushed(0, 0, [0])) == []
    assert server.handle(Limited(1, 0)) == [Reached(0), *applied(0, 0), Reached(1)]
