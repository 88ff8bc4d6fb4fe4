import threading
import tracemalloc
from functools import partial

from dtrain.workspace.io_queue import IOQueue


def test_pending_bytes_bound_the_memory_of_many_short_writes():
    queue, disk, written = IOQueue("test"), threading.Event(), []
    queue.put(disk.wait)
    tracemalloc.start()
    for _ in range(1000):
        queue.put(partial(written.append, b"\n"), 1)
    (held, _), pending = tracemalloc.get_traced_memory(), queue.pending_bytes
    tracemalloc.stop()
    disk.set()
    queue.close()
    assert held <= pending
    assert (len(written), queue.pending_bytes) == (1000, 0)
