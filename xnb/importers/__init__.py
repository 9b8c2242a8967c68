"""Turn what people already have (logs, Inductor's output, IR) into causes and cases."""

import importlib
from typing import TYPE_CHECKING

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Load `xnb.importers.logs` on first use, so that `import xnb` stays quick."""
        if name != "logs":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module("xnb.importers.logs")
