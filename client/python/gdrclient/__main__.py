"""python -m gdrclient load NAME FILE..."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from gdrclient import HOST, Client, Error, index, model_files

_BAR_COLUMNS = 40


class ProgressBar:
    def __init__(self, total: int) -> None:
        self.total, self.done, self.shown = total, 0, -1

    def advance(self, count: int) -> None:
        self.done += count
        percent = 100 * self.done // self.total
        if sys.stderr.isatty() and percent != self.shown:
            self.shown = percent
            bar = "#" * (_BAR_COLUMNS * percent // 100)
            ending = "\n" if percent == 100 else ""
            print(f"\r[{bar:{_BAR_COLUMNS}}] {percent:3}%", end=ending, file=sys.stderr, flush=True)


def load(arguments: argparse.Namespace) -> None:
    layout, sources = model_files.plan(arguments.files)
    client = Client()
    buffer = client.alloc(layout.size, HOST if arguments.host else arguments.device)
    model_files.fill(buffer, sources, ProgressBar(sum(source.size for source in sources)).advance)
    metadata = index.encode(layout.entries, arguments.fingerprint)
    client.publish(
        arguments.name, buffer, metadata=metadata, persistent=True, idle_limit=arguments.idle_limit
    )
    size, place = f"{layout.size / (1 << 20):.1f} MiB", buffer.gpu or "the host"
    print(f"{arguments.name}: {len(sources)} tensors, {size}, on {place}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m gdrclient")
    command = parser.add_subparsers(required=True, dest="command").add_parser(
        "load",
        help="keep a model in memory, with no process attached",
        epilog="Example: python -m gdrclient load llama models/llama/. 'gdrctl rm llama' frees it.",
    )
    command.add_argument("name")
    command.add_argument(
        "files", nargs="+", type=Path, help="safetensors files, their index or folder"
    )
    place = command.add_mutually_exclusive_group()
    place.add_argument("--device", type=int, default=0, help="a CUDA ordinal (0)")
    place.add_argument("--host", action="store_true", help="use host memory")
    command.add_argument("--fingerprint", help="what those who attach it can insist on")
    command.add_argument(
        "--idle-limit",
        type=float,
        default=0,
        metavar="SECONDS",
        help="free it after this long unused",
    )
    try:
        load(parser.parse_args())
    except OSError as error:
        remedy = "" if isinstance(error, Error) else ". Check the path and its permissions."
        print(f"gdrclient: {error}{remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
