"""The few packets that the gateway reads and writes itself: DNS questions, and the first packet of a connection."""

import socket
import struct
from typing import Self

from attrs import frozen

from fhbuild.sandbox.network import Endpoint

TYPE_A, TYPE_AAAA = 1, 28
_ANSWER_FLAGS, _NO_SUCH_NAME = 0x8180, 3
_TTL_SECONDS = 60
_RESET_AND_ACK = 0x14


@frozen
class Question:
    name: str
    kind: int
    _query: bytes
    """Up to the end of the question."""

    @classmethod
    def read(cls, query: bytes) -> Self | None:
        """None for anything but a standard query with one question."""
        if len(query) < 12 or query[2] & 0xF8 or query[4:6] != b"\0\1":
            return None
        labels, at = [], 12
        while at < min(len(query), 12 + 254) and 0 < query[at] < 64:
            labels.append(query[at + 1 : at + 1 + query[at]])
            at += 1 + query[at]
        if len(query) < at + 5 or query[at]:
            return None
        name = b".".join(labels).lower().decode("latin-1").encode("unicode_escape").decode()
        return cls(name, int.from_bytes(query[at + 1 : at + 3]), query[: at + 5])

    def answer(self, address: str | None) -> bytes:
        """None says that there is no such name. A name has an IPv4 address, and no record of any other kind."""
        records = []
        if address and self.kind == TYPE_A:
            records.append(struct.pack("!HHHIH", 0xC00C, TYPE_A, 1, _TTL_SECONDS, 4) + socket.inet_aton(address))
        flags = _ANSWER_FLAGS if address else _ANSWER_FLAGS | _NO_SUCH_NAME
        header = self._query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
        return b"".join([header, self._query[12:], *records])


@frozen
class Attempt:
    """A TCP SYN, or a UDP datagram, on its way to another host."""

    source: Endpoint
    target: Endpoint
    is_tcp: bool
    _header: bytes
    _body: bytes

    @classmethod
    def read(cls, packet: bytes) -> Self | None:
        start = 4 * (packet[0] & 0x0F)
        header, body, is_tcp = packet[:start], packet[start:], packet[9] == socket.IPPROTO_TCP
        is_later_fragment = int.from_bytes(header[6:8]) & 0x1FFF
        if start < 20 or len(body) < (20 if is_tcp else 8) or is_later_fragment:
            return None
        source, target = socket.inet_ntoa(header[12:16]), socket.inet_ntoa(header[16:20])
        return cls((source, int.from_bytes(body[:2])), (target, int.from_bytes(body[2:4])), is_tcp, header, body)

    def repeated(self) -> bytes:
        """With its checksum, which a veth device leaves out."""
        return _tcp(self.source, self.target, self._body)

    def refusal(self) -> bytes:
        """What a closed port would answer."""
        if self.is_tcp:
            acknowledged = (int.from_bytes(self._body[4:8]) + 1) % 2**32
            reset = struct.pack("!HHIIBB6x", self.target[1], self.source[1], 0, acknowledged, 5 << 4, _RESET_AND_ACK)
            return _tcp(self.target, self.source, reset)
        unreachable = b"\3\3" + bytes(6) + self._header + self._body[:8]
        return _ip(self.target, self.source, socket.IPPROTO_ICMP, _with_checksum(unreachable, 2))


def _tcp(source: Endpoint, target: Endpoint, segment: bytes) -> bytes:
    addresses = socket.inet_aton(source[0]) + socket.inet_aton(target[0])
    pseudo_header = addresses + struct.pack("!HH", socket.IPPROTO_TCP, len(segment))
    return _ip(source, target, socket.IPPROTO_TCP, _with_checksum(segment, 16, pseudo_header))


def _ip(source: Endpoint, target: Endpoint, protocol: int, body: bytes) -> bytes:
    """The kernel fills in the length, the id and the checksum."""
    return (
        struct.pack("!B7xBB2x", 0x45, 64, protocol) + socket.inet_aton(source[0]) + socket.inet_aton(target[0]) + body
    )


def _with_checksum(data: bytes, at: int, pseudo_header: bytes = b"") -> bytes:
    before, after = data[:at], data[at + 2 :]
    summed = pseudo_header + before + after + bytes(len(data) % 2)
    return before + (-int.from_bytes(summed) % 0xFFFF).to_bytes(2) + after
