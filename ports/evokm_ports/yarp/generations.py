"""Which generation of YARP a peer is. YARP 4 gave floating-point numbers other tags than YARP 3."""

from __future__ import annotations

import contextlib

from evokm_ports.yarp.bottle import BottleError, Vocab
from evokm_ports.yarp.carriers import dial
from evokm_ports.yarp.names import Names

_THIRD = ["ver", 1, 2, 3]  # what every YARP 3 answers, since it is the admin protocol's version


class Generations:
    """`fixed` is the configuration's word, which counts for every peer."""

    def __init__(self, names: Names, fixed: int | None = None) -> None:
        self._names, self.fixed = names, fixed
        self.shown: int | None = None  # by the numbers of the last peer that sent any

    def of(self, peer: str) -> int:
        """For a peer that has sent no floating-point number, and so has not shown its own."""
        if self.fixed:
            return self.fixed
        with contextlib.suppress(OSError, BottleError):
            address = self._names.query(peer) or self._names.server
            with contextlib.closing(dial(address, "text_ack", "admin", peer)) as carrier:
                if carrier.send("a", [Vocab("ver")]) not in (_THIRD, None, []):
                    return 4
        return self.shown or 3
