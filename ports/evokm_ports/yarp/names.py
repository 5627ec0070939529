"""A client for yarpserver."""

from __future__ import annotations

import itertools
import os
import re
import socket
from collections.abc import Sequence
from pathlib import Path

Address = tuple[str, int]
TIMEOUT = 1.0


def configured_server() -> Address:
    """Where YARP's own configuration says that yarpserver is."""
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "yarp")
    home = Path(os.environ.get("YARP_CONFIG_HOME") or home)
    namespace = (
        os.environ.get("YARP_NAMESPACE", "").split()
        or _words(home / "yarp_namespace.conf")
        or ["/root"]
    )[0]
    stem = "yarp" if namespace == "/root" else re.sub(r"[^A-Za-z0-9]", "_", namespace)
    words = _words(home / f"{stem}.conf")
    if "[name]" in words:  # the form with keys
        keyed = dict(itertools.pairwise(words))
        words = [keyed.get("host", "127.0.0.1"), keyed.get("port", "10000")]
    return (words[0], int(words[1])) if words[1:] and words[1].isdecimal() else ("127.0.0.1", 10000)


def _words(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").replace('"', "").split()
    except OSError:
        return []


class Names:
    """Each call is a short connection of its own, and raises OSError if the server is away."""

    def __init__(self, server: Address | None = None) -> None:
        self._server = server

    @property
    def server(self) -> Address:
        return self._server or configured_server()  # yarpserver may write the file after we start

    def query(self, name: str) -> Address | None:
        return self._ask(f"query {name}").get(name)

    def list(self) -> dict[str, Address]:
        return self._ask("list")

    def subscriptions(self) -> Sequence[tuple[str, str]]:
        """The source and the target of each persistent connection."""
        with socket.create_connection(self.server, TIMEOUT) as sock, sock.makefile("rb") as file:
            sock.sendall(b"NAME_SERVER subscribe\n")
            line = file.readline(1 << 20).decode(errors="replace")
        return re.findall(r'\(src "(?:[^"/]*:/)?([^"]*)"\) \(dest "(?:[^"/]*:/)?([^"]*)"\)', line)

    def register(self, name: str, address: Address) -> None:
        self._ask(f"register {name} tcp {address[0]} {address[1]}")
        self._ask(f"announce {name}", last="")  # which revives persistent connections

    def unregister(self, name: str) -> None:
        self._ask(f"unregister {name}")

    def _ask(self, command: str, last: str = "*** end of message") -> dict[str, Address]:
        found = {}
        with socket.create_connection(self.server, TIMEOUT) as sock, sock.makefile("rb") as file:
            sock.sendall(f"NAME_SERVER {command}\n".encode())
            for _ in range(100_000):
                line = file.readline(4096).decode(errors="replace")
                if not line:
                    break
                if entry := re.match(r"registration name (\S+) ip (\S+) port (\d{1,5}) ", line):
                    found[entry[1]] = entry[2], int(entry[3])
                if line.startswith(last):
                    return found
        raise ConnectionResetError("yarpserver did not finish its answer")
