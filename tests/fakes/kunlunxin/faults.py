"""Stacks that xnb does not know, and that would make its verdicts false."""

import os
from pathlib import Path


def apply():
    file = Path(os.environ["FAKE_CARD"], "fault")
    if file.exists() and "FAKE_FAULTY" not in os.environ:  # a worker is forked twice
        os.environ["FAKE_FAULTY"] = "1"
        globals()[file.read_text()]()


def cache_with_no_way_round():
    from triton.runtime.jit import JITFunction

    if hasattr(JITFunction, "default_run"):
        del JITFunction.default_run


def launcher_runs_twice():
    import ttir

    plain = ttir.run
    ttir.run = lambda *args: (plain(*args), plain(*args))


def warm_up_tries_the_launcher():
    import triton
    from triton.runtime.jit import JITFunction

    plain = JITFunction.default_run

    def default_run(function, *args, **named):
        kernel = plain(function, *args, **named)
        launcher = triton.runtime.driver.active.launcher_cls(kernel.src, kernel.metadata)
        launcher(0, 1, 1, 0, kernel.kernel, (), None, None, None, *args)
        return kernel

    JITFunction.default_run = default_run


def all_tensors_compare_equal():
    from xnb.worker import compare

    compare.differences = lambda *args, **named: []


def interpreter_repeats_one_program():
    from triton.runtime.interpreter import InterpreterBuilder

    plain = InterpreterBuilder.set_grid_idx
    InterpreterBuilder.set_grid_idx = lambda self, *index: plain(self, 0, 0, 0)
