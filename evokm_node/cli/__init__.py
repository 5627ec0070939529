"""The `evokm` command. A command's module is imported only when it runs, so all start quickly."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from evokm_node.cli.output import note
from evokm_node.cli.parser import build
from evokm_node.errors import EvokmError, MissingExtraError


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # results are files' contents, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    words = [*(sys.argv[1:] if arguments is None else arguments)]
    ours = words.index("--ros-args") if words[:1] == ["ros"] and "--ros-args" in words else None
    args, strays = (parser := build()).parse_known_args(words[:ours])
    if strays:
        files = "data" in args and all(map(os.path.exists, strays))
        hint = ". Files that hold a signal each are joined so: a.csv+b.csv" if files else ""
        parser.error(f"unrecognized arguments: {' '.join(strays)}{hint}")
    args.ros_args = words[ours:] if ours else []
    # We run one BLAS thread to a task. Said before NumPy loads, that also saves starting the rest.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from evokm_ports import PortError

    module, function = args.run.split(":")
    try:
        getattr(import_module(f"{__name__}.{module}"), function)(args)
        sys.stdout.flush()
        return 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # such as `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        cause = "out of memory"
    except (EvokmError, MissingExtraError, PortError) as error:
        cause = str(error)
    note(f"evokm: {cause}")
    return 1
