"""The monitor's HTTP server, on loopback."""

from __future__ import annotations

import contextlib
import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any
from urllib.parse import unquote

from evokm_node.errors import EvokmError
from evokm_node.events import describe, jsonable
from evokm_node.monitor import metrics
from evokm_node.monitor.watcher import Watcher
from evokm_ports import Connection, Keys, PortError

_FILES = {
    "/": (__package__, "page.html", "text/html"),
    "/page.js": (__package__, "page.js", "text/javascript"),
    "/plotly.js": ("plotly", "package_data/plotly.min.js", "text/javascript"),
}
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "frame-ancestors 'none'"
)


class Monitor(ThreadingHTTPServer):
    def __init__(self, node: str, name_server: str | None, keys: Keys | None, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise EvokmError(
                f"cannot serve on port {port} ({error}): choose another with --port"
            ) from None
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.watcher = Watcher(node, name_server, keys)
        self.commands = Connection(f"{node}/cmd:i", name_server, keys=keys)
        self.commanding = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def wait(self) -> None:
        """Until SIGINT or SIGTERM."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()
        self.watcher.close()
        self.commands.close()


class _Handler(BaseHTTPRequestHandler):
    server: Monitor
    timeout = 10

    def do_GET(self) -> None:
        path, state = self.path.partition("?")[0], self.server.watcher.state
        if not self._local():
            self._send(403, "only localhost may ask")
        elif path in _FILES:
            package, name, kind = _FILES[path]
            self._send(200, files(str(package)).joinpath(name).read_text("utf-8"), kind)
        elif path == "/state":
            told = {
                name: own | {"events": [e | {"text": describe(e)} for e in own["events"]]}
                for name, own in state["mappings"].items()
            }
            self._send(200, json.dumps(jsonable(state | {"mappings": told})), "application/json")
        elif path == "/metrics":
            self._send(200, metrics.render(state), "text/plain; version=0.0.4")
        else:
            self._send(404, "no such page")

    def do_POST(self) -> None:
        """/retrain/MAPPING and /rollback/MAPPING."""
        _, op, mapping = [*self.path.split("/", 2), "", ""][:3]
        if not self._local() or self.headers["Origin"] != f"http://{self.headers['Host']}":
            self._send(403, "commands are taken only from this page")
        elif op not in ("retrain", "rollback"):
            self._send(404, "no such command")
        else:
            try:
                with self.server.commanding:
                    self.server.commands.request({"op": op, "mapping": unquote(mapping)})
                self._send(200, "A search has started." if op == "retrain" else "Rolled back.")
            except PortError as error:
                self._send(409, str(error))

    def _local(self) -> bool:
        """A foreign page can point its own name at 127.0.0.1, but cannot hide that name."""
        return (self.headers["Host"] or "").rsplit(":", 1)[0] in ("127.0.0.1", "localhost")

    def _send(self, status: int, text: str, kind: str = "text/plain") -> None:
        data = text.encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(data)))
            self.send_header("Content-Security-Policy", _POLICY)
            self.send_header("X-Content-Type-Options", "nosniff")
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        pass
