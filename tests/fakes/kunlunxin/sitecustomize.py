"""A Kunlunxin card, faked for processes that have this folder on PYTHONPATH.

It goes on upstream Triton 3.0 or 3.6, whose front end and caches are real, and adds what FlagTree
of that line does differently. ttir.py runs the result on the CPU. The folder FAKE_CARD gets a line
in `log` for each compile and launch, and may name one of faults.py's faults in `fault`.
"""

import os
import sys

if {"serve", "fork", "detect", "capture"} & set(sys.orig_argv):
    import faults

    if os.environ.get("TRITON_INTERPRET") != "1":
        import card

        card.install()
    os.register_at_fork(after_in_child=faults.apply)
