"""The arguments of one command, with its options taken from the table in api/options.py."""

from __future__ import annotations

import argparse
import dataclasses
import inspect
import json
from collections.abc import Callable
from typing import Any

from xnb.api.options import OPTIONS, Option, options_of, parse_axes


class CommandLine(argparse.ArgumentParser):
    """A command declares its arguments here, and then calls `read`."""

    def __init__(self, command: str, about: str, words: list[str]) -> None:
        super().__init__(f"xnb {command}", description=about, allow_abbrev=False)
        self.args = argparse.Namespace()
        self._words = words
        self._options: list[str] = []

    def add_switch(self, flag: str, about: str) -> None:
        self.add_argument(flag, action="store_true", help=about)

    def add_json(self) -> None:
        self.add_switch("--json", "print JSON")

    def add_check(self) -> None:
        self.add_switch(
            "--check", "exit with 1 if a configuration fails, and with 2 if none could be checked"
        )

    def add_options(self, *names: str, required: bool = False) -> None:
        default = inspect.Parameter.empty if required else None
        for name in names:
            self._add(name, dataclasses.replace(OPTIONS[name], default=default))

    def add_options_of(self, function: Callable[..., Any], *left_out: str) -> None:
        for name, option in options_of(function).items():
            if name not in left_out:
                self._add(name, option)

    def _add(self, name: str, option: Option) -> None:
        flag, about = f"--{name.replace('_', '-')}", option.help.replace("%", "%%")
        how: dict[str, Any] = {"metavar": option.metavar, "type": option.kind}
        if name == "progress":
            flag, about, how = "--no-progress", "show no progress bar", {"action": "store_false"}
        elif name == "axes":
            flag, about = "--axis", f"{about}. Give it once for each name; 64..4096 is a range"
            how |= {"type": str, "action": "append"}
        elif option.kind is bool:
            how = {"action": "store_true"}
        elif option.default is inspect.Parameter.empty:
            how["required"] = True
        elif option.default:
            about += f" (default: {option.default})"
        self.add_argument(flag, dest=name, default=None, help=about, **how)
        self._options.append(name)

    def take_rest(self) -> list[str]:
        """Return the words after --, which are for the user's own code."""
        end = self._words.index("--") if "--" in self._words else len(self._words)
        self._words, rest = self._words[:end], self._words[end + 1 :]
        return rest

    def read(self) -> tuple[argparse.Namespace, dict[str, Any]]:
        """Return all the arguments, and the options that were given, as a function's keywords."""
        given = vars(self.parse_args(self._words, self.args))
        options = {name: given[name] for name in self._options if given[name] is not None}
        if "axes" in options:
            options["axes"] = parse_axes(options["axes"], "--axis")
        return self.args, options

    def show(self, result: Any) -> None:
        """Print a result, as JSON if that was asked for."""
        print(json.dumps(result.to_json(), indent=1) if self.args.json else result)
