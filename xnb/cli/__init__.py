"""The command line."""

from xnb.cli.commands import main

__all__ = ["main"]
