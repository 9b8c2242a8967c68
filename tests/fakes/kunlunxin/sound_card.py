"""Runs any kernel rightly, in place of the card: in a fork, since the interpreter patches Triton."""

import ctypes
import os
import traceback

import torch


def run(source, grid, passed):
    names = source.fn.arg_names
    if len(passed) < len(names):  # 3.0 leaves out the constexprs
        constants = {names[k] if isinstance(k, int) else k: v for k, v in source.constants.items()}
        rest = iter(passed)
        passed = [constants[p.name] if p.is_constexpr else next(rest) for p in source.fn.params]
    tensors = [getattr(each, "base", each) for each in passed]
    storages = [each.untyped_storage() for each in tensors if torch.is_tensor(each)]
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            _interpret(source.fn, grid, passed)
            with open(writer, "wb") as pipe:
                for storage in storages:
                    pipe.write(ctypes.string_at(storage.data_ptr(), storage.nbytes()))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        contents = [pipe.read(storage.nbytes()) for storage in storages]
    os.waitpid(child, 0)
    for storage, content in zip(storages, contents):
        assert len(content) == storage.nbytes(), "the fake could not run this kernel"
        ctypes.memmove(storage.data_ptr(), content, len(content))


def _interpret(kernel, grid, arguments):
    from triton.runtime.interpreter import InterpretedFunction
    from triton.runtime.jit import JITFunction

    from xnb.worker.backends.interpreter.backend import interpret

    torch.set_num_threads(1)
    interpret()
    JITFunction.__call__ = lambda helper, *args, **named: InterpretedFunction(helper.fn)(
        *args, **named
    )
    InterpretedFunction(kernel.fn).run(*arguments, grid=grid, warmup=False)
