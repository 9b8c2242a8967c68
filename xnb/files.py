"""Released notebooks import this module by this name."""

from xnb.model.files import StrPath, bundled, cache_dir, read_text

__all__ = ["StrPath", "bundled", "cache_dir", "read_text"]
