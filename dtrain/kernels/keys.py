"""Keys for counter-based randomness."""

import hashlib


def random_key(*path: int | str) -> int:
    """A 64-bit key that depends only on its arguments, such as (seed, layer name, step)."""
    digest = hashlib.blake2b(repr(path).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")
