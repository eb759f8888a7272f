"""The `steinindex` command. Nothing heavy is imported until the arguments have been parsed."""

import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from steinindex._cli.arguments import parse

INTERRUPTED, BROKEN_PIPE = 130, 141  # as shells report them


def main(argv: Sequence[str] | None = None) -> int:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    arguments = parse(argv)
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` too leaves nothing behind
    try:
        _command(arguments.command, owns_process=argv is None).run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("steinindex: interrupted", file=sys.stderr, flush=True)
        if argv is None:  # the process is ours, and an orderly exit would trip over threads that are still fitting
            os._exit(INTERRUPTED)
        return INTERRUPTED
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except Exception as error:
        if arguments.traceback:
            traceback.print_exc()
        print(f"steinindex: {_one_line(error)}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return 0


def _command(name: str, owns_process: bool) -> ModuleType:
    if not owns_process:
        return import_module(f"{__name__}.{name}")
    # Imports make a million objects that last. Searching them for garbage, now and at exit, would take half a second.
    gc.disable()
    try:
        return import_module(f"{__name__}.{name}")
    finally:
        gc.freeze()
        gc.enable()


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    message = " ".join(str(error).split())
    if isinstance(error, ValueError | OSError | MemoryError | ImportError):
        return message or "Out of memory."
    return f"unexpected {type(error).__name__}: {message} (--traceback shows where)"
