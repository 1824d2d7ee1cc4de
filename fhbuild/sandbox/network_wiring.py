"""Joins a trial's network namespaces to a new one for the gateway, and opens the gateway's sockets in them.

A packet for another host is dropped as it arrives, and only overheard. To admit a connection, the gateway sends its
first packet again from inside, where one nftables rule turns it to the listener; connection tracking does the rest.
"""

import asyncio
import ctypes
import fcntl
import os
import socket
import struct
from collections import Counter
from collections.abc import Sequence
from typing import Any

from pyroute2 import AsyncIPRoute, NetlinkError
from pyroute2.nftables.expressions import genex
from pyroute2.nftables.main import AsyncNFTables

from fhbuild.sandbox.network import GATEWAY, ONLY_LINK, Link, Ports, Uplink

Host = tuple[int, Sequence[Link]]
"""A descriptor of a network namespace, and the interfaces that it is to have."""

_NS_GET_USERNS, _SO_ATTACH_FILTER, _ETH_P_IP = 0xB701, 26, 0x0800
_LOOPBACK_INDEX = 1
_LISTENER_PORT = 1
_BACKLOG = 1024
# Classic BPF, as (operation, jump if true, jump if false, operand).
_ATTEMPTS_FILTER = (
    (0x20, 0, 0, 0xFFFFF004),  # Load the packet's type:
    (0x15, 0, 10, socket.PACKET_HOST),  # it must be sent to us as a router,
    (0x20, 0, 0, 16),  # and its destination
    (0x15, 8, 0, int.from_bytes(socket.inet_aton(GATEWAY))),  # must not be our own address.
    (0x30, 0, 0, 9),  # Load its protocol:
    (0x15, 5, 0, socket.IPPROTO_UDP),  # take all of UDP,
    (0x15, 0, 5, socket.IPPROTO_TCP),  # and of TCP,
    (0xB1, 0, 0, 0),  # after the IP header,
    (0x50, 0, 0, 13),  # those whose flags
    (0x54, 0, 0, 0x12),  # among SYN and ACK
    (0x15, 0, 1, 0x02),  # are SYN alone.
    (0x06, 0, 0, 1500),  # Take.
    (0x06, 0, 0, 0),  # Leave.
)


async def connect(namespace: int, ports: Ports) -> Uplink:
    """Wire a sandbox, given its network namespace. A fork does it, as joining a user namespace cannot be undone."""
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with near:
        with far:
            if not (child := os.fork()):
                try:
                    os.setns(fcntl.ioctl(namespace, _NS_GET_USERNS), os.CLONE_NEWUSER)
                    wire(far, [(namespace, [ONLY_LINK])], ports)
                except OSError as error:
                    far.send(str(error).encode())
                finally:
                    os._exit(0)
        try:
            return Uplink.receive(near)  # It blocks for a few milliseconds, in which the trial has nothing to do.
        finally:
            asyncio.get_running_loop().run_in_executor(None, os.waitpid, child, 0)


def wire(channel: socket.socket, hosts: Sequence[Host], ports: Ports) -> None:
    """Send the uplink down `channel`, or why there is none. The caller is left in another namespace."""
    try:
        asyncio.run(_wire(hosts, ports)).send(channel)
    except (OSError, NetlinkError) as error:
        channel.send(str(error).encode())


async def _wire(hosts: Sequence[Host], ports: Ports) -> Uplink:
    os.unshare(os.CLONE_NEWNET)
    await _lay_segments(hosts)
    uplink = await _open_gateway(ports)
    for namespace, links in hosts:
        os.setns(namespace, os.CLONE_NEWNET)
        await _bring_up(links)
        uplink.listeners.extend(socket.create_server(tuple(each), backlog=_BACKLOG) for each in ports.lent)
    return uplink


async def _lay_segments(hosts: Sequence[Host]) -> None:
    """In the gateway's namespace: a veth pair for each link, and a bridge where a segment has several."""
    ends = [(namespace, f"eth{number}", link) for namespace, links in hosts for number, link in enumerate(links)]
    members = Counter(link.router for _, _, link in ends)
    segments: dict[str, int] = {}
    async with AsyncIPRoute(groups=0) as ip:
        await ip.link("set", index=_LOOPBACK_INDEX, state="up")
        await ip.addr("add", index=_LOOPBACK_INDEX, address=GATEWAY, prefixlen=32)
        await ip.route("add", dst="0.0.0.0/0", type="blackhole")
        for number, (namespace, name, link) in enumerate(ends):
            # The ends of a pair need different indexes, or the kernel takes up to a second to notice the carrier.
            index, is_shared = 1000 + number, members[link.router] > 1
            peer = {"ifname": name, "net_ns_fd": namespace}
            await ip.link("add", index=index, ifname=f"link{index}", kind="veth", peer=peer, state="up")
            if link.router not in segments:
                segment = segments[link.router] = 2000 + number if is_shared else index
                if is_shared:
                    await ip.link("add", index=segment, ifname=f"link{segment}", kind="bridge", state="up")
                await ip.addr("add", index=segment, address=link.router, prefixlen=link.prefix)
                if len(members) > 1:  # A new namespace forwards between its segments if this machine does.
                    await ip.rule("add", iifname=f"link{segment}", action="blackhole", priority=1)
            if is_shared:
                await ip.link("set", index=index, master=segments[link.router])


async def _bring_up(links: Sequence[Link]) -> None:
    """In a host's namespace. One whose links all stay inside still reaches the resolver."""
    async with AsyncIPRoute(groups=0) as ip:
        for number, link in enumerate(links):
            index = socket.if_nametoindex(f"eth{number}")
            await ip.link("set", index=index, state="up")
            await ip.addr("add", index=index, address=link.address, prefixlen=link.prefix)
        if way := max(links, key=lambda link: link.leads_out, default=None):
            await ip.route("add", dst="0.0.0.0/0" if way.leads_out else f"{GATEWAY}/32", gateway=way.router)


async def _open_gateway(ports: Ports) -> Uplink:
    resolver = socket.socket(type=socket.SOCK_DGRAM)
    resolver.bind((GATEWAY, 53))
    try:
        await _turn_to_listener()
    except OSError, NetlinkError:  # No nftables: own every address, and listen on the ports that are known.
        async with AsyncIPRoute(groups=0) as ip:
            await ip.route("replace", dst="0.0.0.0/0", type="local", scope="host", oif=_LOOPBACK_INDEX)
        return Uplink(resolver, [socket.create_server(("", port), backlog=_BACKLOG) for port in ports.named], [])
    listener = socket.create_server((GATEWAY, _LISTENER_PORT), backlog=_BACKLOG)
    return Uplink(resolver, [listener], [_overhear(), socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_RAW)])


async def _turn_to_listener() -> None:
    """In nft's words: type nat hook output; meta l4proto tcp dnat to GATEWAY:PORT."""

    def data(value: bytes) -> dict[str, Any]:
        return {"attrs": [("NFTA_DATA_VALUE", value)]}

    rule = [
        genex("meta", {"dreg": 1, "key": 16}),
        genex("cmp", {"sreg": 1, "op": 0, "data": data(bytes([socket.IPPROTO_TCP]))}),
        genex("immediate", {"dreg": 1, "data": data(socket.inet_aton(GATEWAY))}),
        genex("immediate", {"dreg": 2, "data": data(_LISTENER_PORT.to_bytes(2))}),
        genex("nat", {"type": 1, "family": socket.AF_INET, "reg_addr_min": 1, "reg_proto_min": 2}),
    ]
    async with AsyncNFTables() as nft:
        await nft.table("add", name="gateway")
        await nft.chain("add", table="gateway", name="admit", type="nat", hook="output")
        await nft.rule("add", table="gateway", chain="admit", expressions=[rule])


def _overhear() -> socket.socket:
    attempts = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ETH_P_IP))
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in _ATTEMPTS_FILTER))
    reference = struct.pack("HP", len(_ATTEMPTS_FILTER), ctypes.addressof(program))
    attempts.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, reference)
    return attempts
