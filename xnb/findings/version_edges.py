"""In words: since which version of Triton a failure is there, and in which it is fixed."""

from __future__ import annotations

from xnb.findings.markdown import plain
from xnb.model.isolation import Versions
from xnb.model.versions import version_key


def sentences(versions: Versions) -> list[str]:
    """In Markdown, with the note."""
    failing = [version for version, result in versions["results"].items() if result["same"]]
    said = [f"It fails on Triton {plain(', '.join(sorted(failing, key=version_key)))}."]
    return [*said, plain(versions["note"])] if versions["note"] else said
