"""A case as text, which is how it is stored and how it reaches a worker."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from xnb.model.program import FOUND_BY_RUNNING, Program


@dataclass(frozen=True)
class Source:
    """A case at one moment. `path` lets it import the modules beside it."""

    name: str
    text: str
    path: str | None = None
    program: Program | None = field(default=None, hash=False)  # if the text is no case
    patched: dict[str, str] = field(default_factory=dict, hash=False)  # other texts for some files

    def folder(self) -> Path:
        """Return the folder of its helpers: that of its file, or else the current one."""
        return Path(self.path).parent if self.path else Path.cwd()

    def as_written(self) -> Source:
        """Return it without what a first run of the program found."""
        if self.program is None:
            return self
        kept: Any = {k: v for k, v in self.program.items() if k not in FOUND_BY_RUNNING}
        return replace(self, program=kept)

    @property
    def facts(self) -> Program:
        """The program, or for a case one of which nothing is known."""
        return self.program or {"kind": "script", "file": f"{self.name}.py"}

    @property
    def whole_text(self) -> str:
        """The text, after the definitions that a cell or a function takes from elsewhere."""
        earlier = self.facts.get("earlier", [])
        return "\n".join([*(piece["source"] for piece in earlier), self.text])
