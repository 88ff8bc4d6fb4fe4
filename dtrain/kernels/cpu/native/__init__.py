"""The source of the machine code. It imports Numba, so only a cold cache imports it."""
