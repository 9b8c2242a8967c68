"""These have moved to store/modules.py."""

from xnb.store.modules import read_modules, text_diff  # noqa: F401
