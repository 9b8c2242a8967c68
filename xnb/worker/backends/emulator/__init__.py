"""Runs SPIR-V in NumPy, with no compiler: a second opinion on the CPU runtime of `intel-cpu`."""
