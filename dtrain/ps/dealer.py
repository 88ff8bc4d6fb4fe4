"""Shares one sequence of batches among asynchronous groups. It touches no socket or clock."""

from typing import NamedTuple

# A group holds the batch that it works on, and those whose records it reads ahead.
HAND_SIZE = 3


class Deal(NamedTuple):
    group: int
    batches: tuple[int, ...]
    slowest: int  # The turns finished by the slowest group that has work left.
    is_last: bool


class Dealer:
    def __init__(self, batches: range, groups: int, workers: int, is_bounded: bool) -> None:
        self.left, self.is_bounded = batches, is_bounded
        self.dealt = [0] * groups
        self.finished = [[0] * workers for _ in range(groups)]
        self.slowest = 0

    def start(self) -> list[Deal]:
        groups = len(self.dealt)
        first, self.left = self.left[: groups * HAND_SIZE], self.left[groups * HAND_SIZE :]
        hands = [tuple(first[group::groups]) for group in range(groups)]
        self.dealt = list(map(len, hands))
        return [Deal(group, hand, 0, not self.left) for group, hand in enumerate(hands)]

    def finish(self, group: int, worker: int) -> list[Deal]:
        """A worker has done its part of its group's next turn."""
        before = min(self.finished[group])
        self.finished[group][worker] += 1
        if min(self.finished[group]) == before:
            return []
        drawn, self.left = self.left[:1], self.left[1:]
        self.dealt[group] += len(drawn)
        turns = zip(map(min, self.finished), self.dealt, strict=True)
        slowest = min((done for done, dealt in turns if done < dealt), default=self.slowest)
        tells_all = (drawn and not self.left) or (self.is_bounded and slowest > self.slowest)
        self.slowest = slowest
        return [
            Deal(each, tuple(drawn) if each == group else (), slowest, not self.left)
            for each in (range(len(self.dealt)) if tells_all else [group])
        ]


class Hand:
    """What one worker knows of its group's batches. Turns count from 0."""

    def __init__(self, staleness: int | None) -> None:
        self.staleness = staleness
        self.batches: dict[int, int] = {}  # By turn.
        self.dealt = self.slowest = 0
        self.is_complete = False

    def take(self, deal: Deal) -> None:
        self.batches.update(enumerate(deal.batches, self.dealt))
        self.dealt += len(deal.batches)
        self.slowest, self.is_complete = deal.slowest, deal.is_last

    def lead(self, turn: int) -> int:
        return max(turn - self.slowest, 0)

    def is_decided(self, turn: int) -> bool:
        """Whether the turn may start, or will never come."""
        if turn >= self.dealt:
            return self.is_complete
        return self.staleness is None or self.lead(turn) <= self.staleness
