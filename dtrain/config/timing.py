"""When a periodic event, such as a test or a checkpoint, takes place."""

import sys

NEVER = sys.maxsize


def next_due(step: int, freq: int, after: int) -> int:
    """The first step past this one, of `after` and every `freq` steps from then on."""
    return after + max(0, (step - after) // freq + 1) * freq if freq > 0 else NEVER


def is_due(step: int, freq: int, after: int) -> bool:
    return next_due(step - 1, freq, after) == step
