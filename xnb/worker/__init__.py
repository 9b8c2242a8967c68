"""Workers. `pool`, `process` and `reaper` are the parent's side; the rest runs in the child."""
