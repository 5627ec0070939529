"""YARP's udp carrier: a datagram has a CRC-32 and its place in the message, then a part of it."""

from __future__ import annotations

import socket
import struct
import zlib

from evokm_ports.wire import MAX_BYTES

_HEADER = struct.Struct("<Ii")
_PART = 65507 - _HEADER.size


def send(sock: socket.socket, message: bytes) -> None:
    for place, at in enumerate(range(0, len(message), _PART)):
        part = message[at : at + _PART]
        sock.send(_HEADER.pack(zlib.crc32(part), place) + part)


class Assembly:
    """The message that is arriving from `host`. One that lacks a part is lost whole."""

    def __init__(self, sock: socket.socket, host: str) -> None:
        self._sock, self._host, self._next, self._message = sock, host, 0, bytearray()

    def more(self) -> bytearray:
        """Waits for a sound datagram, and gives its message as far as that has come."""
        while True:
            datagram, sender = self._sock.recvfrom(65536)
            if sender is None:
                raise ConnectionResetError("the connection was removed")
            if sender[0] != self._host or len(datagram) < _HEADER.size:
                continue
            (checksum, place), part = _HEADER.unpack_from(datagram), datagram[_HEADER.size :]
            if place == 0 or len(self._message) > MAX_BYTES:
                self._next, self._message = 0, bytearray()
            if place == self._next and zlib.crc32(part) == checksum:
                self._next += 1
                self._message += part
                return self._message
