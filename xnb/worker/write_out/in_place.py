"""The case's own text, with copies of its kernels at the end and plain launches of them."""

from __future__ import annotations

import ast
import itertools
import sys
from typing import Any

from triton.runtime.autotuner import Heuristics

from xnb.model.axes import Config
from xnb.model.source_writer import global_names
from xnb.worker.capture.recorder import layers, source_of
from xnb.worker.write_out.copies import Copies
from xnb.worker.write_out.edits import Edits
from xnb.worker.write_out.launches import Seen


def in_place(text: str, names: dict[str, Any], config: Config, launches: list[Seen]) -> str:
    case = Edits(text)
    copies, stand_ins = Copies(case, names), []
    sites = [_site(seen, case.tree) if seen.can_be_made_plain(names) else None for seen in launches]
    for seen, site in zip(launches, sites):
        name, own = seen.kernel.fn.__name__, copies.own_definition(seen.kernel)
        # A line that launches several kernels, as in a loop, can name none of them.
        if site and all(s.kernel is seen.kernel for s, at in zip(launches, sites) if at is site):
            taken = frozenset(seen.stack[0][0].f_code.co_varnames)
            case.replace(site.value, copies.name_for(name, seen.kernel, taken))
            _pass_explicitly(seen, site, config, copies)
            if own and len(own.decorator_list) > 1:
                decorator = source_of(seen.kernel).partition("\n")[0]
                case.replace_lines(own.decorator_list[0].lineno, own.lineno - 1, decorator)
        elif own:
            copies.name_for(name, seen.kernel)
        elif _can_be_imported(seen.kernel):
            stand_ins.append(_stand_in(copies.name_for(name, seen.kernel, frozenset(names)), seen))
        passed = [layers(value)[-1] for value in seen.final.values() if layers(value)]
        for alias, value in names.items():
            if layers(value) and layers(value)[-1] in passed:
                copies.name_for(alias, value)
    if case.text() == text and not copies.copied:
        return text
    imports = "\n".join(sorted(copies.imports - set(text.splitlines())))
    added = [imports, *copies.blocks, *dict.fromkeys(stand_ins)]
    return _joined(text, case.text(), "\n\n\n".join(filter(None, added)), copies.copied)


def _site(seen: Seen, tree: ast.Module) -> ast.Subscript | None:
    """Its `kernel[grid]`."""
    called = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    sites = (node for node in called if isinstance(node, ast.Subscript))
    return next((n for n in sites if n.lineno <= seen.stack[0][1] <= (n.end_lineno or 0)), None)


def _pass_explicitly(seen: Seen, site: ast.Subscript, config: Config, copies: Copies) -> None:
    """What autotune and heuristics added. An axis stays an axis, and a heuristic follows it."""
    case = copies.case
    call = next(n for n in ast.walk(case.tree) if isinstance(n, ast.Call) and n.func is site)
    in_order = itertools.takewhile(lambda node: not isinstance(node, ast.Starred), call.args)
    nodes = dict(zip(seen.kernel.arg_names, in_order)) | {k.arg: k.value for k in call.keywords}
    texts = {name: ast.unparse(node) for name, node in nodes.items() if name}
    spread = [ast.unparse(each.value) for each in call.keywords if each.arg is None]
    if len(spread) == 1 and len(nodes) == len(call.args) + len(call.keywords):  # and no *args
        texts |= {k: f'{spread[0]}["{k}"]' for k in seen.given if k in config and k not in texts}
    rules = {k: v for w in seen.layers if isinstance(w, Heuristics) for k, v in w.values.items()}
    for name in sorted(seen.final, key=lambda name: name in rules):
        value = seen.final[name]
        if name in seen.given or (name == "num_ctas" and value == 1 and name not in config):
            continue
        text = copies.literal(name, value)
        if name in rules:
            text = seen.formula(rules[name], texts) or text
        elif name in config and seen.has(name, config[name]):
            text = _hand_down(name, text, seen, copies)
        texts[name] = text
        case.add_argument(call, f"{name}={text}")


def _hand_down(axis: str, default: str, seen: Seen, copies: Copies) -> str:
    """Pass an axis from `launch` down to the launch. The result is its expression there."""
    case = copies.case
    defined = {n.name: n for n in case.tree.body if isinstance(n, ast.FunctionDef)}
    frames = [frame for frame, _ in seen.stack if frame.f_globals is copies.names]
    chain = [defined[f.f_code.co_name] for f in reversed(frames) if f.f_code.co_name in defined]
    found = default
    for caller, function in zip([None, *chain], chain):
        named = {each.arg for each in (*function.args.args, *function.args.kwonlyargs)}
        if caller and (function.args.kwarg or axis in named):
            return default
        for node in ast.walk(caller) if caller else []:
            if isinstance(node, ast.Call) and ast.unparse(node.func) == function.name:
                case.add_argument(node, f"{axis}={found}")
        found = axis
        if axis not in named and function.args.kwarg:
            found = f'{function.args.kwarg.arg}.get("{axis}", {default})'
        elif axis not in named:
            case.add_parameter(function, f"{axis}={default}")
    is_inside = chain and chain[-1].lineno <= seen.stack[0][1] <= (chain[-1].end_lineno or 0)
    return found if is_inside else default


def _can_be_imported(kernel: Any) -> bool:
    """Not if a function made it, or its module was generated at run time."""
    function = kernel.fn
    package = function.__module__.partition(".")[0]
    is_exported = layers(function.__globals__.get(function.__name__))[-1:] == [kernel]
    return is_exported and any(finder.find_spec(package, None) for finder in sys.meta_path)


def _stand_in(name: str, seen: Seen) -> str:
    """Whoever holds the library's kernel then launches the copy."""
    function = seen.kernel.fn
    exported = layers(function.__globals__[function.__name__])
    original = f"{name}_of_library"
    return (
        f"from {function.__module__} import {function.__name__} as {original}\n\n"
        f"{original}{'.fn' * (len(exported) - 1)}.run = {name}.run"
    )


def _joined(original: str, text: str, added: str, copied: set[str]) -> str:
    """Less the imports and the aliases that the copies have made needless."""
    was_used = set(global_names(original))
    while True:
        case = Edits(text)
        needless = (was_used - set(global_names(f"{text}\n{added}"))) - {"launch", "make_inputs"}
        for node in case.tree.body:
            others = [n for n in case.tree.body if n is not node]
            gone = needless | (copied - _read_on_import(others))
            if isinstance(node, ast.Import | ast.ImportFrom):
                kept = [a for a in node.names if (a.asname or a.name.split(".")[0]) not in gone]
                if kept == node.names:
                    continue
                node.names = kept
                rest = ast.unparse(node) if kept else ""
            elif isinstance(node, ast.Assign) and {ast.unparse(n) for n in node.targets} <= gone:
                rest = ""
            else:
                continue
            last = node.end_lineno or node.lineno
            if not any(n.lineno == last or n.end_lineno == node.lineno for n in others):  # by `;`
                case.replace_lines(node.lineno, last, rest)
        if case.text() == text:
            return f"{text.rstrip()}\n\n\n{added}".rstrip() + "\n"
        text = case.text()


def _read_on_import(statements: list[ast.stmt]) -> set[str]:
    parts: list[ast.AST] = []
    for node in statements:
        parts += [node.args, *node.decorator_list] if isinstance(node, ast.FunctionDef) else [node]
    return {node.id for part in parts for node in ast.walk(part) if isinstance(node, ast.Name)}
