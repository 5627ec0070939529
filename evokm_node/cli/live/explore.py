"""`evokm explore`."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import Any

from evokm_node.cli import remote
from evokm_node.cli.output import note, print_json
from evokm_node.files.text import CsvWriter

ORDERS = {"position": "", "velocity": "d_", "acceleration": "dd_"}  # as derived inputs are named


def run(args: Namespace) -> None:
    asked = {
        key: getattr(args, key) for key in ("x", "limits", "seconds", "rate", "poses", "in_view")
    }
    for key in ("speed", "acceleration"):
        asked[key] = given[0] if len(given := getattr(args, key) or [None]) == 1 else given
    reply = _here(args, asked) if args.model or args.no_model else _from_node(args, asked)
    if args.json:
        print_json(reply)
        return
    if args.poses:
        CsvWriter(sys.stdout).write([reply["names"], *reply["position"]])
        note(f"Coverage before these poses: {reply['coverage']:.2f}. {reply['notice']}")
        return
    writer, columns = CsvWriter(sys.stdout), (reply[key] for key in ("t", *ORDERS))
    writer.write([["t", *(prefix + name for prefix in ORDERS.values() for name in reply["names"])]])
    writer.write([t, *q, *dq, *ddq] for t, q, dq, ddq in zip(*columns, strict=True))
    note(f"Coverage before this motion: {reply['coverage']:.2f}. {reply['notice']}")


def _from_node(args: Namespace, asked: dict[str, Any]) -> dict[str, Any]:
    with remote.client(args) as client:
        return vars(client.explore(**asked))


def _here(args: Namespace, asked: dict[str, Any]) -> dict[str, Any]:
    from evokm_node.exploration.design import propose
    from evokm_node.exploration.joints import Known
    from evokm_node.machines.model import Model

    return propose(Known(Model.load(args.model) if args.model else None), **asked).plain()
