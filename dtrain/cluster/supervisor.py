"""One run, from the first process to the last checkpoint."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from dtrain.cluster.crew import Crew
from dtrain.cluster.journal import Journal
from dtrain.cluster.ledger import Ledger, Line
from dtrain.cluster.origin import Origin
from dtrain.cluster.transfer import load_params, save_checkpoint
from dtrain.net.model import Model
from dtrain.plan.hosts import SERVER, WORKER, Process, spread
from dtrain.plan.plan import Plan, make_plan
from dtrain.proto.control_pb2 import Envelope, Start
from dtrain.proto.job_pb2 import JobProto
from dtrain.runtime.calendar import next_checkpoint
from dtrain.runtime.setup import pack_setup

TICK_SECONDS = 0.2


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


class Supervisor:
    def __init__(
        self,
        job: JobProto,
        model: Model,
        origin: Origin,
        journal: Journal,
        observer: Observer,
        launched_at: float,
    ) -> None:
        self.job, self.model, self.origin = job, model, origin
        self.journal, self.observer, self.launched_at = journal, observer, launched_at
        self.crew = Crew(job.cluster, journal, self._on_report)
        self.ledger = Ledger(job, job.cluster.nworkers_per_group, origin.step)
        self.reached: dict[Process, int] = {}  # By each server that has a changing chunk.
        self.last_step = job.train_steps
        self.saved = origin.step if origin.is_checkpointed else None
        self.stopping = self.finished = False
        self.changed = asyncio.Event()
        self.work: asyncio.Task[None] | None = None

    async def run(self) -> Outcome:
        self.work = asyncio.create_task(self._work())
        self.crew.in_background(self._tick())
        try:
            ends: list[asyncio.Future[Any]] = [self.work, self.crew.failure]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if not self.work.done():
                raise self.crew.failure.result()
            if not self.work.cancelled():
                self.work.result()
        finally:
            self.work.cancel()
            await self.crew.close()
        return Outcome(self.finished, self.saved, self.ledger.latest)

    def stop(self) -> None:
        """Checkpoint and end. Before training, there is nothing to save."""
        if not self.crew.watchdog.training:
            self.abort()
        elif not self.stopping:
            self.stopping = True
            self.journal.update_status(state="stopping")
            self.observer.notice("Stopping after a checkpoint. Ctrl-C again gives that up.")
            self.crew.in_background(self._agree_on_last_step())

    def abort(self) -> None:
        if self.work:
            self.work.cancel()

    async def _work(self) -> None:
        plan = await self._start()
        while self.saved != self.last_step:
            await self._until(self._can_save)
            if (step := self._next_checkpoint()) != self.saved:
                await save_checkpoint(
                    self.crew, plan, step, self.journal.workspace.checkpoint(step)
                )
                self.saved = step
        step = self.last_step
        await self._until(lambda: self.stopping or self.ledger.has_evaluated(step))
        if step == self.job.train_steps and self.ledger.has_evaluated(step):
            await asyncio.to_thread(self.journal.publish_model, step)
            self.observer.advance(step)
            self.finished = True

    async def _start(self) -> Plan:
        await self.crew.start_agents()
        hosts = spread(self.job.cluster)
        await self.crew.spawn(hosts)
        self.journal.update_status(processes=self.crew.listing())
        plan = make_plan(self.job, self.model, hosts)
        for text in plan.notices():
            self.observer.notice(text)
        setup = pack_setup(plan, self.origin.step, self.origin.files)
        replies = [self.crew.ask(process, Envelope(setup=setup)) for process in hosts.processes]
        start = Start(addresses=[(await reply).envelope.address for reply in replies])
        await load_params(self.crew, plan, self.origin)
        servers = {Process(SERVER, chunk.server) for chunk in plan.chunks if chunk.contributors}
        self.reached = dict.fromkeys(sorted(servers), self.origin.step)
        for process in hosts.processes:
            self.crew.send(process, Envelope(start=start))
        self.crew.watchdog.training = True
        self.journal.update_status(state="running")
        self.observer.begin(plan, self.origin.step)
        return plan

    def _next_checkpoint(self) -> int:
        return next_checkpoint(self.job, self.saved or self.origin.step, self.last_step)

    def _can_save(self) -> bool:
        """A checkpoint waits for the metrics before it, so that a resumed run lacks none."""
        step = self._next_checkpoint()
        return all(at >= step for at in self.reached.values()) and self.ledger.has_trained_to(step)

    async def _agree_on_last_step(self) -> None:
        """Hold every server where it is, then let all catch up with the one that leads."""
        replies = [self.crew.ask(server, Envelope(hold=True)) for server in self.reached]
        held = [(await reply).envelope.reached for reply in replies]
        self.last_step = max(held, default=self.saved or self.origin.step)
        for server in self.reached:
            self.crew.send(server, Envelope(end_at=self.last_step))
        self.changed.set()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self.changed.clear()
            await self.changed.wait()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if self.journal.workspace.stop_request.exists():
                self.stop()
            beats = self.crew.watchdog.beats
            steps = [beat.step for process, beat in beats.items() if process.role == WORKER]
            step = max(self.journal.status["step"], min(steps, default=0))
            self.journal.update_status(step=step)
            self.observer.advance(step)

    def _on_report(self, process: Process, report: Envelope) -> None:
        match report.WhichOneof("body"):
            case "notice":
                self.observer.notice(report.notice)
            case "reached":
                self.reached[process] = report.reached
                self.changed.set()
            case "tally":
                seconds = time.monotonic() - self.launched_at
                if line := self.ledger.add(process.number, report.tally, seconds):
                    self.journal.add_line(line)
                    self.observer.record(line)
                    self.changed.set()
