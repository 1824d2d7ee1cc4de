"""A trial's network: its layout, and the sockets through which the gateway serves it.

The trial and the gateway each have a network namespace, joined by a veth pair, and neither has a route out.
`network_wiring` makes them. Under Docker that happens in a container, so both files import nothing heavy of ours.
"""

import json
import socket
from collections.abc import Sequence
from typing import NamedTuple

from fhbuild.errors import SetupError

NAME = "veth"
"""How a try's record names this mechanism."""
GATEWAY = "198.18.0.1"
"""Answers look-ups. Each allowed name is given one of the addresses that follow it."""
NAMES_RANGE = "198.18.0.0/15"
RESOLV_CONF = f"nameserver {GATEWAY}\n"
ADDRESS = "172.30.0.2"
_MAX_DESCRIPTORS = 253

Endpoint = tuple[str, int]


class Link(NamedTuple):
    """One interface of a host. Links with the same router are on one segment."""

    address: str
    router: str
    prefix: int
    leads_out: bool = True


ONLY_LINK = Link(ADDRESS, "172.30.0.1", 24)


class Ports(NamedTuple):
    """What the egress policy names, and so needs a listener for."""

    lent: Sequence[Endpoint]
    """Services on this machine's loopback. Each appears at the same address in the trial."""
    named: Sequence[int]
    """The only ports of other hosts that work on a kernel with no nftables."""


class Uplink(NamedTuple):
    """The gateway's sockets. Each stays in its namespace wherever it is passed, and using it takes no privilege."""

    resolver: socket.socket
    listeners: list[socket.socket]
    gate: list[socket.socket]
    """One that overhears each attempt to connect, and one that sends packets. Empty with no nftables."""

    def send(self, channel: socket.socket) -> None:
        sockets = [self.resolver, *self.gate, *self.listeners]
        socket.send_fds(channel, [json.dumps(len(self.gate)).encode()], [each.fileno() for each in sockets])

    @classmethod
    def receive(cls, channel: socket.socket) -> Uplink:
        """What `send` sent. Any other message is the reason why there is no network."""
        message, descriptors, _, _ = socket.recv_fds(channel, 4096, _MAX_DESCRIPTORS)
        if not descriptors:
            reason = message.decode(errors="replace") or "its maker died"
            raise SetupError(f"the trial's network could not be made ({reason}); the kernel needs veth devices")
        resolver, *others = sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
        for each in sockets:
            each.set_inheritable(False)
            each.setblocking(False)
        gate_size = json.loads(message)
        return cls(resolver, others[gate_size:], others[:gate_size])
