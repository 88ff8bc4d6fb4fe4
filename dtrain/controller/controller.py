"""One run: tells the conductor what happens, and does what it asks for."""

import asyncio
import time
from contextlib import suppress
from copy import deepcopy
from functools import partial

from dtrain.comm.pipe import Message
from dtrain.comm.sockets import new_network
from dtrain.controller import events
from dtrain.controller.background import Background
from dtrain.controller.checkpoint_manager import CheckpointManager
from dtrain.controller.metrics_writer import MetricsWriter
from dtrain.controller.observer import Outcome, QueuedObserver
from dtrain.controller.process_group import ProcessGroup
from dtrain.controller.recoveries import Recoveries
from dtrain.controller.rendezvous import Muster
from dtrain.controller.request import Request, Start
from dtrain.controller.stalls import Stalls
from dtrain.controller.state import ControllerState, Phase
from dtrain.controller.transfer import load_params
from dtrain.errors import InputError, RunError
from dtrain.hosts.agent_link import GoneError
from dtrain.plan.capacity import require_memory
from dtrain.plan.plan import Plan, make_plan
from dtrain.proto import control_pb2
from dtrain.proto.control_pb2 import Endpoint, Envelope
from dtrain.ps.topology import WORKER, Process
from dtrain.runtime.setup import pack_plan
from dtrain.workspace.output_files import OutputFiles
from dtrain.workspace.writer import WorkspaceWriter

TICK_SECONDS = 0.2
# A process that dies also breaks its connections. Its death is the cause to report.
DISCONNECT_DELAY_SECONDS = 0.5


class Controller:
    def __init__(
        self, request: Request, start: Start, journal: WorkspaceWriter, observer: QueuedObserver
    ) -> None:
        job = deepcopy(start.job)  # Early stopping lowers its train_steps, for all that share it.
        model, origin, launched_at = request.model, start.origin, request.launched_at
        self.job, self.model, self.origin = job, model, origin
        self.request, self.start, self.guard = request, start, start.guard
        self.journal, self.observer, self.profiles = journal, observer, request.profiles
        self.scribe = MetricsWriter(job, model, journal, observer, origin.step, launched_at)
        self.ledger, self.recorder = self.scribe.ledger, self.scribe.recorder
        self.crew = ProcessGroup(job.cluster, journal, self.tell, self._on_report)
        self.muster = Muster(job, self.crew, self._notice_long_wait)
        self.archive = CheckpointManager(
            job, model, origin, journal, observer.notice, self._check_run
        )
        self.recoveries = Recoveries(journal, observer.notice, launched_at)
        self.stalls = Stalls(self.crew.watchdog, self.crew.name, observer.notice)
        self.files = OutputFiles(job, model, origin.step)
        self.conductor = ControllerState(
            job, self.ledger.progress, origin.step if origin.is_checkpointed else None
        )
        self.plan: Plan | None = None
        self.endpoints: dict[Process, Endpoint] = {}
        self.has_trained = self.is_refused = False
        self._end: asyncio.Future[events.End] = asyncio.get_running_loop().create_future()
        self._background = Background(self._fail)
        self._preparing: asyncio.Task[None] | None = None

    async def run(self) -> Outcome:
        try:
            self._background.start(self._tick())
            self._background.start(self._watch_workspace())
            self._background.start(self.crew.watch(self._on_stall))
            self._do_all(self.conductor.begin())
            end = await self._end
        finally:
            self.conductor.phase = Phase.OVER
            await self._background.cancel()
            await self.crew.fleet.close()
            await asyncio.to_thread(self.archive.disk.close)
            self.journal.disk.put(self.files.close)
            self.recorder.write()
            step = max(self.journal.status["step"], self.ledger.trained, self.conductor.got_to)
            self.journal.update_status(step=step, stall=None)
            if self.profiles:
                self.journal.write_trace(self.profiles.trace(self.request.launched_at))
        if end.failure:
            raise (InputError if self.is_refused else RunError)(end.failure)
        self.journal.finish_metrics()
        if end.is_finished and (saved := self.conductor.saved) is not None:
            await self._check_run()
            self.journal.publish_model(saved)
            self.observer.advance(saved)
        await self.journal.disk.run(self.journal.require_intact)
        return Outcome(end.is_finished, self.conductor.saved, self.ledger.latest)

    def stop(self) -> None:
        """Checkpoint, if there is anything to save, and end."""
        if self.conductor.cuts and not self.conductor.stopping:
            self.journal.update_status(state="stopping")
            self.observer.notice("Stopping after a checkpoint. Ctrl-C again gives that up.")
        self.tell(events.StopWanted())

    def interrupt(self) -> None:
        if self.conductor.stopping:
            self._do(events.End(is_finished=False))
        self.stop()

    def tell(self, event: events.Event, seconds_ago: float = 0) -> None:
        conductor = self.conductor
        causes = len(conductor.causes)
        self._do_all(conductor.handle(event))
        if isinstance(event, events.Fault) and len(conductor.causes) > causes:
            self.is_refused |= event.is_final and not self.has_trained
            if self._preparing:
                self._preparing.cancel()
            if not conductor.failure:
                self.recoveries.begin(event.cause, seconds_ago)

    def _do_all(self, actions: list[events.Action]) -> None:
        for action in actions:
            self._do(action)

    def _do(self, action: events.Action) -> None:
        match action:
            case events.Muster(restore):
                self._background.start(self._muster(restore))
            case events.Spawn(process):
                self.crew.spawn(process)
            case events.Kill(process):
                self.crew.kill(process)
            case events.Halt(process, generation):
                self.crew.send(process, Envelope(halt=generation))
            case events.Join():
                self._join(action)
            case events.Prepare():
                self._preparing = self._background.start(self._prepare(action))
            case events.Start():
                self._start(action)
            case events.Hold(server):
                self.crew.send(server, Envelope(pause=True))
            case events.Go(server, last_step, cut):
                self.crew.send(
                    server,
                    Envelope(limit=control_pb2.Limit(last_step=last_step, snapshot_step=cut)),
                )
            case events.Save():
                self._background.start(self._save(action))
            case events.End() if not self._end.done():
                self._end.set_result(action)

    async def _muster(self, restore: bool) -> None:
        roster = None
        if self.has_trained:  # Before a host is sent a file that has changed.
            await asyncio.to_thread(self.guard.require_unchanged, is_starting=True)
        with suppress(GoneError):  # That is a fault, after which the conductor asks again.
            await self.muster.gather_hosts()
            roster = await self._plan_if_new()  # A job that cannot fit is refused before any copy.
            await self.muster.deliver_inputs()
        if not (restore or roster):
            return self.tell(events.Mustered(None, None))
        self.origin = await self.archive.newest()
        return self.tell(events.Mustered(roster, self.origin.step, self.origin.is_checkpointed))

    async def _plan_if_new(self) -> events.Roster | None:
        hosts, fleet = self.crew.hosts, self.crew.fleet
        if self.plan and self.plan.topology is hosts:
            return None
        self.plan = plan = await asyncio.to_thread(make_plan, self.job, self.model, hosts)
        await asyncio.to_thread(
            require_memory, plan, fleet.hosts, fleet.hellos, self.origin.step, self.has_trained
        )
        for text in [] if self.has_trained else plan.notices():
            self.observer.notice(text)
        keepers = {plan.keeper_of(c) for c in plan.chunks if c.contributors}
        return events.Roster(tuple(hosts.processes), tuple(sorted(keepers)))

    def _join(self, order: events.Join) -> None:
        plan = self.plan
        assert plan
        self.crew.watchdog.is_starting = True
        self.ledger.begin(plan.topology.workers_per_group, order.step)
        network = new_network(self.job.cluster)
        for process in plan.topology.processes:
            host = plan.topology.of(process)
            setup = pack_plan(plan, self.muster.paths[host])
            setup.generation, setup.first_step, setup.keep = order
            setup.last_step = self.job.train_steps
            setup.profile = self.profiles is not None
            setup.loaded.extend(self.origin.files)
            setup.network.CopyFrom(network)
            setup.network.address = self.crew.fleet.addresses.get(host, "")
            self.crew.send(process, Envelope(setup=setup))

    async def _prepare(self, order: events.Prepare) -> None:
        assert self.plan
        if broken := await self.muster.check_links(self.endpoints, self.has_trained):
            self._preparing = None
            self.tell(events.Fault(broken))
            return
        await asyncio.to_thread(self.guard.require_unchanged, is_starting=True)
        if not order.keep:
            await load_params(self.crew, self.plan, self.origin)
        self._preparing = None
        self.tell(self.ledger.progress)
        self.tell(events.Prepared(order.generation))

    def _start(self, order: events.Start) -> None:
        plan = self.plan
        assert plan
        start = control_pb2.Start(endpoints=[self.endpoints[p] for p in plan.topology.processes])
        for process in plan.topology.processes:
            self.crew.send(process, Envelope(start=start))
        self.crew.watchdog.is_starting = False
        self.crew.watchdog.progressed()
        if not self.has_trained:
            self.has_trained = True
            self.journal.begin(self.model, self.request.job_as_given, self.start.changes)
            self.journal.update_digests(self.guard.fingerprints)
            self.archive.saved_at = time.monotonic()
            self.observer.begin(plan, order.step)
        self.recoveries.end(order, self.ledger.latest.get("train", {}).get("step", 0))
        self.recorder.begin(plan, order.step, self.crew.machines())
        state = "stopping" if self.conductor.stopping else "running"
        self.journal.update_status(state=state, step=order.step, processes=self.crew.listing())
        self.journal.disk.put(self.observer.under_way)  # Once `dtrain status` can see it.

    def _notice_long_wait(self, text: str) -> None:
        self.observer.notice(text)
        self.journal.disk.put(self.observer.under_way)

    async def _save(self, order: events.Save) -> None:
        assert self.plan
        self.tell(events.Saved(order.step, await self.archive.save(self.crew, self.plan, order)))

    async def _check_run(self) -> None:
        """Wait until the metrics so far are written, and refuse a run whose data has changed."""
        await self.journal.disk.run(self.journal.require_intact)
        await asyncio.to_thread(self.guard.require_unchanged, is_starting=False)

    async def _watch_workspace(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            await self.journal.disk.run(self.journal.require_intact)
            if await self.journal.disk.run(self.journal.workspace.stop_request.exists):
                self.stop()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            is_training, activity = self.conductor.phase is Phase.TRAINING, self.recorder.activity
            awaited = sorted(self.conductor.running if is_training else self.conductor.awaited)
            self.journal.update_status(stall=self.stalls.check(awaited, activity))
            if not is_training:
                continue
            if self.archive.take_turn():
                self.tell(events.CheckpointWanted())
            beats = self.crew.watchdog.beats
            steps = [beat.step for process, beat in beats.items() if process.role == WORKER]
            step = max(self.journal.status["step"], min(steps, default=0), self.ledger.trained)
            self.journal.update_status(step=step, processes=self.crew.listing(activity.vitals))
            self.observer.advance(step)
            self.recorder.tick()
            self.journal.update_digests(self.guard.fingerprints)

    def _on_stall(self, report: str) -> None:
        if self.conductor.phase is Phase.TRAINING:
            culprits = self.crew.watchdog.busy_processes()
        elif not (culprits := sorted(self.conductor.awaited)):
            raise RunError(self.conductor.failure or report)
        self.tell(events.Fault(report, culprits), self.crew.watchdog.stall)

    async def _on_disconnect(self, process: Process, report: control_pb2.Disconnected) -> None:
        await asyncio.sleep(DISCONNECT_DELAY_SECONDS)
        conductor, name = self.conductor, self.crew.name
        if conductor.phase is Phase.TRAINING and conductor.generation == report.generation:
            peer = Process(report.role, report.number)
            cause = f"{name(process)} lost its connection to {name(peer)}."
            self.tell(events.Fault(cause), DISCONNECT_DELAY_SECONDS)

    def _on_report(self, process: Process, message: Message) -> None:
        match (report := message.envelope).WhichOneof("body"):
            case "heartbeat":
                self.recorder.activity.add(process, report.heartbeat)
            case "notice":
                self._notice_long_wait(report.notice)
            case "preempted":
                self.stop()
            case "joined":
                self.endpoints[process] = report.joined.endpoint
                self.tell(events.Joined(process, report.joined.generation))
            case "halted":
                self.tell(events.Halted(process, report.halted.generation, report.halted.step))
            case "disconnected":
                self._background.start(self._on_disconnect(process, report.disconnected))
            case "paused":
                self.tell(events.Held(process, report.paused))
            case "reached":
                self.tell(events.Reached(process, report.reached))
            case "profile" if self.profiles:
                self.profiles.add(process, report.profile, time.monotonic())
            case "output_rows":
                self._write_outputs(process, message)
            case "metrics":
                self._write_outputs(process, message)
                for event in self.scribe.add(process.number, report.metrics):
                    self.tell(event)

    def _write_outputs(self, process: Process, message: Message) -> None:
        if self.files.layers:
            write = partial(self.files.take, process.number, message)
            self.journal.write(write, len(message.payload))

    def _fail(self, error: BaseException) -> None:
        if not self._end.done():
            self._end.set_exception(error)
