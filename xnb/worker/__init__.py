"""Workers.

The parent's side is `pool`, `process`, `launcher`, `machine` and `reaper`. The rest runs in a child.
"""
