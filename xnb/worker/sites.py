"""Serve the search for a workaround: say where launches are, and import patched files."""

from __future__ import annotations

import ast
import linecache
import os
import traceback
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from typing import Any

import torch
import triton

from xnb.files import PACKAGE
from xnb.model.axes import is_int
from xnb.model.workaround import LaunchSite
from xnb.pysource.live import scope_of
from xnb.worker.hook.recorder import layers
from xnb.worker.patching import around

_NOT_THE_USERS = (os.path.dirname(triton.__file__) + os.sep, f"{PACKAGE}{os.sep}")
_MAX_FRAMES = 12


def site_of(kernel: Any, given: Mapping[str, Any]) -> LaunchSite:
    functions = [kernel.fn]
    for function in functions:
        helpers = (layers(scope_of(function).get(name)) for name in function.__code__.co_names)
        functions += {each[-1].fn for each in helpers if each} - set(functions)
    places = [(each.__code__.co_filename, each.__name__) for each in functions]
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
    places = [each for each in places if not each[0].startswith(_NOT_THE_USERS)]
    frames = [each for each in frames if not each[0].startswith(_NOT_THE_USERS)][:_MAX_FRAMES]
    files = {file for file, _ in (*places, *frames) if not os.path.isabs(file)}
    at_run_time = {each.name for each in kernel.params if not each.is_constexpr}
    whole = {name: value for name, value in given.items() if is_int(value)}
    return LaunchSite(
        kernel=kernel.fn.__name__,
        functions=places,
        frames=frames,
        texts={file: "".join(linecache.getlines(file)) for file in files},
        numbers={k: v for k, v in whole.items() if k not in at_run_time},
        sizes={k: v for k, v in whole.items() if k in at_run_time and v > 1 and "stride" not in k},
        parameters=list(kernel.arg_names),
        dtypes=[str(v.dtype).removeprefix("torch.") for v in given.values() if torch.is_tensor(v)],
    )


def use_patched_files(texts: Mapping[str, str], for_tests: bool) -> None:
    """Have imports and Triton read these texts in place of the files, which are never changed."""

    def text_of(file: str | None) -> str | None:
        return texts.get(os.path.realpath(file)) if file else None

    @around(linecache, "getlines")
    def get_lines(plain: Any, file: str, *more: Any, **named: Any) -> Any:
        text = text_of(file)
        return plain(file, *more, **named) if text is None else text.splitlines(True)

    @around(SourceFileLoader, "get_code")
    def get_code(plain: Any, loader: Any, name: str) -> Any:
        text = text_of(loader.path)
        if text is None:
            return plain(loader, name)
        return compile(text, loader.path, "exec", dont_inherit=True)

    if for_tests:
        from _pytest.assertion import rewrite

        @around(rewrite.AssertionRewritingHook, "exec_module")
        def exec_module(plain: Any, hook: Any, module: Any) -> None:
            file = module.__spec__.origin
            if (text := text_of(file)) is None:
                plain(hook, module)
                return
            tree = ast.parse(text)
            rewrite.rewrite_asserts(tree, text.encode(), file, hook.config)
            exec(compile(tree, file, "exec", dont_inherit=True), vars(module))
