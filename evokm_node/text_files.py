"""Decodes text files as editors, spreadsheets and Windows save them."""

from __future__ import annotations

import codecs
from pathlib import Path

from evokm_node.errors import EvokmError


def read_text(path: Path, limit: int) -> str:
    """With Unix line ends. `limit` is in bytes."""
    if path.is_dir():
        raise EvokmError(f"{path} is a folder")
    if path.stat().st_size > limit:
        raise EvokmError(f"{path} is larger than the limit of {limit} bytes")
    with open(path, "rb") as file:
        data = file.read() if path.is_file() else file.read(limit)
    odd, even = data[1:400:2], data[:400:2]
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    elif odd and 2 * max(odd.count(0), even.count(0)) > len(odd):
        text = data.decode("utf-16-le" if odd.count(0) > even.count(0) else "utf-16-be", "replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    text = text.rstrip("\0\x1a")  # what a power cut or an old tool leaves at the end
    if "\0" in text[:4096]:
        raise EvokmError(f"{path} is not a text file")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
