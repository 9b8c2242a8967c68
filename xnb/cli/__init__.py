"""The command line. A finished sweep exits 0, or 1 with --check if anything fails; misuse exits 2."""

from __future__ import annotations

import argparse
import io
import os
import sys
import tempfile
from collections.abc import Sequence

import xnb
from xnb.cli.commands import COMMANDS
from xnb.cli.line import CommandLine
from xnb.files import cache_dir
from xnb.model.errors import XnbError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser("xnb", description=xnb.__doc__)
    parser.add_argument("--version", action="version", version=f"xnb {xnb.__version__}")
    names = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")
    for name, (about, _) in COMMANDS.items():
        names.add_parser(name, help=about)
    name = parser.parse_args(words[:1]).name
    about, command = COMMANDS[name]
    line = CommandLine(name, about, words[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe's code page has no tick mark
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        status = command(line)
        sys.stdout.flush()
    except BrokenPipeError:  # xnb show | head
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except XnbError as error:
        print(f"xnb: {error}", file=sys.stderr)
        return 2
    except OSError as error:  # a failed write does not name its file
        folders = filter(None, [vars(line.args).get("out"), cache_dir(), tempfile.gettempdir()])
        where = "" if error.filename else f". xnb writes to {', '.join(map(str, folders))}"
        print(f"xnb: {error}{where}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status or 0
