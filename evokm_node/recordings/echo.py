"""What plain `rostopic echo` and `ros2 topic echo` print: a YAML document for each message."""

from __future__ import annotations

import re
from typing import Any

import yaml

from evokm_node.errors import EvokmError
from evokm_node.recordings.messages import Messages
from evokm_node.recordings.recording import MAX_DEPTH, Options, Recording

# It reads all values as text, because YAML takes 1e-05 for a word.
_LOADER: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# `ros2 topic echo` prints this among the messages, with --csv too, and ends its last line with ---.
_LOST = r"A message was lost!!!\s+total count change: ?(\d+)\s+total count: ?\d+(?:---)?"


def without_losses(text: str) -> tuple[str, list[str]]:
    """The text with empty lines for echo's reports of lost messages, and a note of them."""
    if not (counts := re.findall(_LOST, text)):
        return text, []
    note = f"echo reported {sum(map(int, counts))} lost messages"
    return re.sub(_LOST, lambda found: "\n" * found[0].count("\n"), text), [note]


def is_echo(text: str) -> bool:
    return bool(
        re.search(r"(?m)^[a-z_]\w*:( .*)?\n(?:[\w -].*\n)*?--- *$", text[:200_000])
    ) and bool(re.match(r"(?:(?:WARNING|\[|---).*\n|[^\S\n]*\n)*[a-z_]\w*:\s", text[:2000]))


def read_echo(source: str, text: str, options: Options) -> Recording:
    *documents, rest = re.split(r"(?m)^--- *$", text)
    messages, spoilt, cut = Messages(source), bool(rest.strip()) + 0, False
    for number, document in enumerate(documents, 1):
        document = re.sub(r"(?m)^(WARNING|\[\w+\]).*$", "", document)
        try:
            _check(source, document)
            if isinstance(message := yaml.load(document, _LOADER), dict):
                messages.add(message)
            else:
                spoilt += message is not None
        except yaml.YAMLError:
            spoilt += 1
        cut = cut or "'...'" in document
        options.progress(number, len(documents))
    recording = messages.recording("messages as echo prints them", options.publisher)
    if spoilt:
        recording.notes.append(f"left out {spoilt} messages that are cut short or malformed")
    recording.notes += ["long arrays are cut short: give `ros2 topic echo` --full-length"] * cut
    return recording


def _check(source: str, document: str) -> None:
    if "[" * MAX_DEPTH in document:  # the scanner would look ahead to the end of it
        raise EvokmError(f"{source} is nested over {MAX_DEPTH} deep")
    depth = 0
    for event in yaml.parse(document, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH or isinstance(event, yaml.AliasEvent):
            raise EvokmError(f"{source} has an alias, or is nested over {MAX_DEPTH} deep")
