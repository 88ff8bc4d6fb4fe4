import random

import pytest

from dtrain.ps.shard import Apply, EndAt, Fetched, Preserve, Pushed, Reached, Shard


def shard(contributors, voters, last=10, every=100):
    return Shard(contributors, voters, 0, last, lambda step: step % every == 0)


def test_a_chunk_is_applied_once_all_its_contributors_have_pushed():
    server = shard({0: [0, 1]}, [0, 1])
    assert server.handle(Pushed(0, 0, [0])) == []
    assert server.handle(Pushed(0, 0, [0])) == []
    assert server.awaited_workers() == {1}
    assert server.handle(Pushed(1, 0, [0])) == [Apply(0, 0)]
    assert server.handle(Pushed(1, 0, [0])) == []


def test_no_chunk_moves_on_before_the_previous_step_is_committed():
    server = shard({0: [0]}, [0, 1])
    server.handle(Pushed(1, 0, []))
    assert server.handle(Pushed(0, 0, [0])) == [Apply(0, 0)]
    assert server.handle(Pushed(0, 1, [0])) == []
    assert server.awaited_workers() == {1}
    assert server.handle(Pushed(1, 1, [])) == [Apply(0, 1)]


def test_a_checkpoint_is_copied_only_if_training_overtakes_it_and_only_one_at_a_time():
    server = shard({0: [0]}, [0], every=1)
    assert server.handle(Pushed(0, 0, [0])) == [Apply(0, 0), Reached(1)]
    server.handle(Fetched(0, 1))
    assert server.handle(Pushed(0, 1, [0])) == [Apply(0, 1), Reached(2)]
    assert server.handle(Pushed(0, 2, [0])) == [Preserve(0, 2), Apply(0, 2), Reached(3)]
    assert server.handle(Pushed(0, 3, [0])) == []
    assert server.handle(Fetched(0, 2)) == [Preserve(0, 3), Apply(0, 3), Reached(4)]


def test_an_early_end_holds_chunks_until_it_is_moved():
    server = shard({0: [0]}, [0])
    assert server.handle(EndAt(0)) == [Reached(0)]
    assert server.handle(Pushed(0, 0, [0])) == []
    assert server.handle(EndAt(1)) == [Reached(0), Apply(0, 0), Reached(1)]


@pytest.mark.parametrize("seed", range(200))
def test_under_any_delays_and_repeats_versions_stay_within_one_step(seed):
    rng, steps = random.Random(seed), 5
    workers, servers = range(rng.randint(1, 4)), range(rng.randint(1, 3))
    users = {c: rng.sample(workers, rng.randint(1, len(workers))) for c in range(rng.randint(1, 6))}
    home = {chunk: rng.choice(servers) for chunk in users}
    voters = set().union(*users.values())
    shards = [shard({c: users[c] for c in users if home[c] == s}, voters, steps) for s in servers]
    held = {w: {c: 0 for c in users if w in users[c]} for w in voters}
    step, applied, in_flight = dict.fromkeys(voters, 0), {c: [] for c in users}, []
    while True:
        for worker in voters:
            if step[worker] < steps and min(held[worker].values()) == step[worker]:
                in_flight += [(s, Pushed(worker, step[worker], [])) for s in servers]
                in_flight += [(home[c], Pushed(worker, step[worker], [c])) for c in held[worker]]
                step[worker] += 1
        if not in_flight:
            break
        index = rng.randrange(len(in_flight))
        target, message = in_flight[index] if rng.random() < 0.2 else in_flight.pop(index)
        if not isinstance(message, Pushed):
            held[target][message.chunk] = max(held[target][message.chunk], message.step + 1)
            continue
        for action in shards[target].handle(message):
            if isinstance(action, Apply):
                assert all(len(done) >= action.step for done in applied.values())
                applied[action.chunk].append(action.step)
                in_flight += [(worker, action) for worker in users[action.chunk]]
    assert all(done == list(range(steps)) for done in applied.values())
