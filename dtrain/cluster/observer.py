"""What a run tells whoever launched it."""

from dataclasses import dataclass
from typing import Protocol

from dtrain.cluster.ledger import Line
from dtrain.plan.plan import Plan


class Observer(Protocol):
    def notice(self, text: str) -> None: ...

    def begin(self, plan: Plan, step: int) -> None: ...

    def advance(self, step: int) -> None: ...

    def record(self, line: Line) -> None: ...


@dataclass(frozen=True)
class Outcome:
    finished: bool
    step: int | None  # Of the newest checkpoint.
    metrics: dict[str, Line]  # The last line of each phase.
