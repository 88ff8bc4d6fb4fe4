"""Which batch a worker does next, and the messages that settle it among several groups."""

from collections.abc import Iterable

from dtrain.comm.mailbox import Mailbox
from dtrain.plan.plan import Plan
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.dealer import HAND_SIZE, Deal, Dealer, Hand
from dtrain.ps.topology import SERVER, WORKER, Process

DEALER = Process(SERVER, 0)


def run_dealer(plan: Plan, mailbox: Mailbox, first_step: int) -> None:
    hosts, batches = plan.topology, range(first_step, plan.job.train_steps)
    is_bounded = plan.job.cluster.HasField("staleness")
    dealer = Dealer(batches, hosts.worker_groups, hosts.workers_per_group, is_bounded)

    def send(deals: Iterable[Deal]) -> None:
        for group, dealt, slowest, is_last in deals:
            for worker in hosts.workers_of(group):
                header = Header(kind=Header.DEAL, step=slowest, counts=dealt, is_last=is_last)
                mailbox.send(Process(WORKER, worker), header)

    mailbox.handlers[Header.FINISHED] = lambda header: send(
        dealer.finish(*divmod(header.sender, hosts.workers_per_group))
    )
    send(dealer.start())


class Batches:
    """One worker's. A lone group takes every batch, so it deals them to itself."""

    def __init__(self, plan: Plan, worker: int, mailbox: Mailbox, first_step: int) -> None:
        self.worker, self.mailbox, cluster = worker, mailbox, plan.job.cluster
        self.hand = Hand(cluster.staleness if cluster.HasField("staleness") else None)
        self.turn = self.announced = 0
        self.own_dealer = None
        if plan.topology.worker_groups == 1:
            self.own_dealer = Dealer(range(first_step, plan.job.train_steps), 1, 1, True)
            self.hand.take(*self.own_dealer.start())
        mailbox.handlers[Header.DEAL] = lambda header: self.hand.take(
            Deal(0, tuple(header.counts), header.step, header.is_last)
        )

    @property
    def is_over(self) -> bool:
        return self.hand.is_complete and not self.hand.batches

    def current(self) -> int | None:
        """Wait until the group may go on. None: no batch is left."""
        if not self.hand.is_decided(self.turn):
            whom = "a slower group" if self.turn < self.hand.dealt else DEALER
            self.mailbox.wait_until(lambda: self.hand.is_decided(self.turn), whom)
        return self.hand.batches.get(self.turn)

    def coming(self) -> list[int]:
        """The next few batches that are known, each once, so that they can be read ahead."""
        turns = range(self.announced, min(self.hand.dealt, self.turn + HAND_SIZE - 1))
        self.announced += len(turns)
        return [self.hand.batches[turn] for turn in turns]

    def finish(self) -> None:
        del self.hand.batches[self.turn]
        self.turn += 1
        if self.own_dealer:
            self.hand.take(*self.own_dealer.finish(0, 0))
        else:
            self.mailbox.send(DEALER, Header(kind=Header.FINISHED, sender=self.worker))
