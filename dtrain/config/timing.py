"""When a periodic event, such as a test or a checkpoint, takes place."""


def is_due(step: int, freq: int, after: int) -> bool:
    """True at step `after` and every `freq` steps from then on; never if `freq` is 0."""
    return freq > 0 and step >= after and (step - after) % freq == 0
