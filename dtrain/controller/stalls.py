"""Says whom a job waits for, while nothing moves and before the watchdog steps in."""

from collections.abc import Callable, Collection

from dtrain.controller.watchdog import Watchdog
from dtrain.proto.control_pb2 import Heartbeat
from dtrain.ps.topology import Process
from dtrain.workspace.activity import Activity

STALL_SECONDS, SILENT_SECONDS, NOTICE_SECONDS = 3, 2, 30
MOST_NAMED = 4


class Stalls:
    def __init__(
        self, watchdog: Watchdog, name: Callable[[Process], str], notify: Callable[[str], None]
    ) -> None:
        self.watchdog, self.name, self.notify = watchdog, name, notify
        self.told: set[str] = set()  # A job whose every step is slow says so once.
        # Each process's last beat, and how far into the stall it came. The watchdog's own count
        # of silence leaves out the processes of a host that is silent as a whole.
        self.heard: dict[Process, tuple[Heartbeat, float]] = {}

    def check(self, processes: Collection[Process], activity: Activity) -> dict[str, object] | None:
        """Which of these processes hold the others up, and since when. None while the job moves."""
        self._listen()
        seconds = round(self.watchdog.stall)
        if seconds < STALL_SECONDS or not processes:
            return None
        awaited = self._awaited(processes, activity)
        if seconds >= NOTICE_SECONDS and awaited not in self.told:
            self.told.add(awaited)
            self.notify(f"Nothing has moved for {seconds} s. Waiting for {awaited}.")
        return {"seconds": seconds, "waiting_for": awaited}

    def _listen(self) -> None:
        now, before, self.heard = self.watchdog.stall, self.heard, {}
        for process, beat in self.watchdog.beats.items():
            last, since = before.get(process, (None, now))
            self.heard[process] = beat, min(since, now) if last is beat else now

    def _awaited(self, processes: Collection[Process], activity: Activity) -> str:
        silence = {p: self.watchdog.stall - since for p, (_, since) in self.heard.items()}
        silent = {p: "silent" for p in processes if silence.get(p, 0) >= SILENT_SECONDS}
        doings = {p: activity.vitals(p).get("doing", "getting ready") for p in processes}
        culprits = silent or {p: doing for p, doing in doings.items() if "waiting" not in doing}
        if not culprits:
            return "the network or a checkpoint, since no worker or server is busy"
        named = [f"{self.name(process)}, which is {doing}" for process, doing in culprits.items()]
        rest = f"; and {len(named) - MOST_NAMED} more" if len(named) > MOST_NAMED else ""
        return "; ".join(named[:MOST_NAMED]) + rest
