"""The command `python -m gdrclient load`, which publishes a model from safetensors files."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
import threading
from pathlib import Path
from typing import NoReturn

from gdrclient import Error, gpus, transfers
from gdrclient.loading import Load, remark

_THREADS_MAX = 256


def parse_idle_limit(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds from 0 up, or inf")


def parse_thread_count(text: str) -> int:
    if text.isdecimal() and 1 <= int(text) <= _THREADS_MAX:
        return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to {_THREADS_MAX}")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m gdrclient")
    commands = parser.add_subparsers(required=True, dest="command")
    command = commands.add_parser(
        "load",
        help="keep a model in memory, with no process attached",
        epilog="Example: python -m gdrclient load llama models/llama/. 'gdrctl rm llama' frees it.",
    )
    command.add_argument("name", help="the name to publish it under")
    command.add_argument(
        "files", nargs="+", type=Path, help="safetensors files, their index or folder"
    )
    place = command.add_mutually_exclusive_group()
    place.add_argument("--device", type=int, default=0, help="a CUDA ordinal (default: 0)")
    place.add_argument("--host", action="store_true", help="use host memory")
    command.add_argument("--fingerprint", help="a label that attach() can be told to require")
    command.add_argument(
        "--idle-limit",
        type=parse_idle_limit,
        default=0,
        metavar="SECONDS",
        help="free it when it has had no reader for this long (inf: never; default: gdrd's limit)",
    )
    command.add_argument(
        "--read-only", action="store_true", help="let every reader map it only for reading"
    )
    command.add_argument(
        "--reuse", action="store_true", help="load nothing if the name has this model already"
    )
    command.add_argument(
        "--partial", action="store_true", help="load the shards given, even if there are more"
    )
    command.add_argument(
        "--threads",
        type=parse_thread_count,
        default=transfers.default_thread_count(),
        metavar="N",
        help="how many read at once (default: one for each processor, from 4 to 16)",
    )
    return parser


def start_cuda() -> None:
    """Starting the driver takes a tenth of a second, in which the headers can be read. A failure
    is reported by the first call that needs the GPU."""
    with contextlib.suppress(Error):
        gpus()


def exit_at_once(status: int) -> NoReturn:
    """The kernel frees the loaders and the CUDA context sooner than their destructors would."""
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(status)


def main() -> NoReturn:
    arguments = make_parser().parse_args()
    try:
        if not arguments.host:
            # Each further queue to the GPU makes the context slower to create, and none is needed.
            os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
            threading.Thread(target=start_cuda).start()
        load = Load(arguments)
        if arguments.reuse:
            load.reuse_or_publish()
        else:
            load.publish()
    except Error as error:
        if error.code in ("no-driver", "no-such-gpu"):
            error.remedy += " To load into host memory, give --host."
        remark(str(error))
    except OSError as error:
        remark(f"{error}. Check the path and its permissions.")
    except KeyboardInterrupt:
        exit_at_once(128 + signal.SIGINT)
    else:
        exit_at_once(0)
    exit_at_once(1)


if __name__ == "__main__":
    main()
