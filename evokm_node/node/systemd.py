"""systemd's readiness and watchdog messages, which are plain datagrams."""

from __future__ import annotations

import contextlib
import os
import socket

from evokm_ports.loop import Loop


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.setblocking(False)
            sock.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def ready(loop: Loop) -> None:
    """The serving loop itself feeds the watchdog, so a stuck loop gets the node restarted."""
    notify("READY=1")
    if (microseconds := os.environ.get("WATCHDOG_USEC", "")).isdecimal() and int(microseconds):
        loop.every(int(microseconds) / 3e6, lambda: notify("WATCHDOG=1"))
