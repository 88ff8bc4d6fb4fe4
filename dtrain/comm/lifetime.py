import ctypes
import signal

PR_SET_PDEATHSIG = 1


def when_parent_ends(send: signal.Signals) -> None:
    """Have the kernel send this process a signal when its parent ends."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, send)
