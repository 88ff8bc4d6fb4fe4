"""`dtrain hosts check`: meets the hosts as a launch would, and measures their links."""

import asyncio
from dataclasses import dataclass

from dtrain.comm.sockets import new_network
from dtrain.errors import InputError
from dtrain.hosts.agent_link import GoneError
from dtrain.hosts.pool import AgentPool
from dtrain.proto.cluster_pb2 import ClusterProto
from dtrain.proto.control_pb2 import Endpoint, Envelope, Gauge, Hello, Probe


@dataclass
class HostReport:
    name: str
    hello: Hello
    cores: int
    address: str = ""
    peer: str = ""
    bytes_per_second: float = 0


def inspect_hosts(cluster: ClusterProto) -> tuple[list[HostReport], list[str]]:
    """A report on each host that answers, and all that is wrong."""

    async def inspect() -> tuple[list[HostReport], list[str]]:
        fleet = AgentPool(cluster, lambda host, message: None)
        try:
            return await _inspect(fleet)
        finally:
            await fleet.close()

    return asyncio.run(inspect())


async def _inspect(fleet: AgentPool) -> tuple[list[HostReport], list[str]]:
    refusals = await fleet.connect(fleet.hosts)
    reports = {
        number: HostReport(host.name, fleet.hellos[number], host.cores)
        for number, host in fleet.hosts.items()
        if fleet.is_up(number)
    }
    problems, up = list(refusals.values()), list(reports)
    try:
        await fleet.locate(up)
        # One link at a time, in a ring: each host sends once and receives once.
        for sender, receiver in zip(up, up[1:] + up[:1], strict=True) if len(up) > 1 else ():
            reports[sender].address = fleet.addresses[sender]
            try:
                reports[sender].bytes_per_second = await _measure(fleet, sender, receiver)
                reports[sender].peer = reports[receiver].name
            except InputError as error:
                problems.append(f"{reports[sender].name} to {reports[receiver].name}: {error}")
    except InputError as error:
        problems.append(str(error))
    except GoneError:
        pass
    problems += [
        f"the agent on {link.name} {link.fate}."
        for number, link in fleet.links.items()
        if link.fate and number not in refusals
    ]
    return list(reports.values()), problems


async def _measure(fleet: AgentPool, sender: int, receiver: int) -> float:
    network = new_network(fleet.cluster)
    network.address = fleet.addresses[receiver]
    port = await fleet.links[receiver].errand(Envelope(gauge=Gauge(network=network)))
    sink = Endpoint(address=network.address, port=int(port))
    if reason := await fleet.links[sender].errand(Envelope(probe=Probe(endpoint=sink))):
        raise InputError(
            f"port {port} of {sink.address} cannot be reached ({reason}). Open a range of ports "
            "and name it with first_port and last_port, or set the host's `address`."
        )
    gauge = Gauge(network=network, peer=sink)
    return float(await fleet.links[sender].errand(Envelope(gauge=gauge)))
