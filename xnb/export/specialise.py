"""Cut a case down to what one configuration uses: no other form, no table and no other kernel.

Nothing is run. Words such as a form's name become constants, and what they decide is worked out.
Whatever cannot be worked out stays as it is.
"""

from __future__ import annotations

import ast
import contextlib
import copy
from collections.abc import Mapping
from dataclasses import dataclass

from xnb.export import case_code
from xnb.model.axes import Value
from xnb.pysource.folding import Folder, bindings_in, is_literal, is_pure, loads_in
from xnb.pysource.reading import definitions, first_line, names_in, parsed, text_of, top_statements
from xnb.pysource.text import formatted, unparsed

_ROOTS = ("make_inputs", "launch", "reference")
_MAX_ROUNDS = 30
Given = Mapping[str, Value | None]  # the axes that a function gets; None is one that varies


@dataclass(frozen=True)
class Specialised:
    source: str
    built_in: dict[str, set[str]]  # for make_inputs and launch: the axes that they no longer take


def specialised(source: str, given: Mapping[str, Given], keeps_refusals: bool) -> Specialised:
    """Build the constant axes into a case.

    A refusal is a check by which the case rules a configuration out.
    """
    if tree := parsed(source):
        with contextlib.suppress(RecursionError):
            case = _Case(tree, given, keeps_refusals)
            for _ in range(_MAX_ROUNDS):
                before = list(map(ast.dump, case.functions.values()))
                case.simplify()
                if before == list(map(ast.dump, case.functions.values())):
                    break
            return Specialised(_rewritten(source, tree, case.functions), case.built_in)
    return Specialised(source, {name: set() for name in given})


class _Case:
    def __init__(self, tree: ast.Module, given: Mapping[str, Given], keeps_refusals: bool) -> None:
        self._defined = definitions(tree.body)
        self._globals = {name for name, nodes in self._defined.items() if len(nodes) == 1}
        self.functions = {
            node.name: copy.deepcopy(node)
            for node in tree.body
            if isinstance(node, ast.FunctionDef)
            and not node.decorator_list
            and node.name in self._globals
        }
        others = (n for n in tree.body if getattr(n, "name", None) not in self.functions)
        self._used_outside = names_in(*(n for n in others if not case_code.is_main_block(n)))
        self._tables = _tables(tree, self._globals)
        self._given, self._keeps_refusals = given, keeps_refusals
        self.built_in: dict[str, set[str]] = {name: set() for name in given}

    def simplify(self) -> None:
        for name in self._reachable():
            function = self.functions[name]
            known = self._arguments(function)
            fields = self._fields(function)
            refusal = "ValueError" if name == "make_inputs" else "NotImplementedError"
            is_kept = self._keeps_refusals or self._catches(function)
            folder = Folder(function, known | fields, self._tables, self._globals)
            function.body = folder.body(None if is_kept else refusal)
            self._drop_parameters(function, set(known))
            if name == "launch":
                _drop_metrics(function)
            self._inline_last_call(function)
        self._drop_unread_fields()

    def _catches(self, function: ast.FunctionDef) -> bool:
        """Return whether the case may go on after an error, which then is no refusal."""
        scopes = [function] if function.name in _ROOTS else self.functions.values()
        handlers = (
            n for each in scopes for n in ast.walk(each) if isinstance(n, ast.ExceptHandler)
        )
        return any(not isinstance(handler.body[-1], ast.Raise) for handler in handlers)

    def _reachable(self) -> list[str]:
        names = [name for name in _ROOTS if name in self.functions]
        for name in names:
            used = sorted(loads_in(self.functions[name]).keys() & self.functions.keys())
            names += [each for each in used if each not in names]
        return names

    def _calls(self, name: str) -> list[ast.Call] | None:
        """Return all calls of a function, or None if it has a use that cannot be rewritten."""
        if name in self._used_outside:
            return None
        scopes = [self.functions[each] for each in self._reachable()]
        nodes = (node for scope in scopes for node in ast.walk(scope))
        calls = [n for n in nodes if isinstance(n, ast.Call) and getattr(n.func, "id", "") == name]
        return calls if len(calls) == sum(loads_in(scope)[name] for scope in scopes) else None

    def _arguments(self, function: ast.FunctionDef) -> dict[str, ast.expr]:
        """Return the parameters that have the same constant in every call."""
        calls, parameters = self._calls(function.name), _parameters(function)
        if function.name in self._given and calls == []:
            given = self._given[function.name]
            fixed = {"n", "device"} if function.name == "make_inputs" else set(list(parameters)[:1])
            found = {k: v for k, v in parameters.items() if k not in {*given, *fixed}}
            found |= {k: ast.Constant(v) for k, v in given.items() if v is not None}
        elif calls and function.name not in _ROOTS:
            bound = [_bound(call, parameters) for call in calls]
            found = {
                name: value
                for name, value in bound[0].items()
                if all(name in each and ast.dump(each[name]) == ast.dump(value) for each in bound)
            }
        else:
            return {}
        return {k: v for k, v in found.items() if k in parameters and isinstance(v, ast.Constant)}

    def _drop_parameters(self, function: ast.FunctionDef, known: set[str]) -> None:
        arguments = function.args
        if arguments.posonlyargs or arguments.vararg:
            return
        unused = {each.arg for each in arguments.args} - loads_in(function).keys()
        for name in sorted(known & unused):
            at = [each.arg for each in arguments.args].index(name)
            if function.name in _ROOTS and at < (2 if function.name == "make_inputs" else 1):
                continue
            if (default := at - len(arguments.args) + len(arguments.defaults)) >= 0:
                del arguments.defaults[default]
            del arguments.args[at]
            self.built_in.get(function.name, set()).add(name)
            for call in self._calls(function.name) or ():
                del call.args[at : at + 1]
                call.keywords = [each for each in call.keywords if each.arg != name]

    def _inline_last_call(self, function: ast.FunctionDef) -> None:
        """Put a helper's body in place of `return helper(...)`, if the names stay the same."""
        match function.body[-1]:
            case ast.Return(ast.Call(ast.Name(name), arguments, [])) if name in self.functions:
                helper = self.functions[name]
            case _:
                return
        outer = loads_in(helper).keys() - bindings_in(helper).keys()
        is_shadowed = outer & bindings_in(function).keys()
        takes_any = helper.args.vararg or helper.args.kwarg
        is_alike = list(map(ast.unparse, arguments)) == list(_parameters(helper))
        is_only_call = name not in _ROOTS and len(self._calls(name) or ()) == 1
        if is_alike and is_only_call and not (is_shadowed or takes_any):
            function.body[-1:] = copy.deepcopy(helper.body[bool(ast.get_docstring(helper)) :])

    def _returned_inputs(self) -> ast.Dict | None:
        maker = self.functions.get("make_inputs") or ast.Pass()
        match [node.value for node in ast.walk(maker) if isinstance(node, ast.Return)]:
            case [ast.Dict(keys) as inputs] if all(isinstance(key, ast.Constant) for key in keys):
                return inputs
        return None

    def _keys_read(self) -> set[object] | None:
        """Return the keys of the inputs that are read, or None if anything else is done to them."""
        keys: set[object] = set()
        passed: list[ast.Call] = []
        readers = [name for name in _ROOTS[1:] if name in self._defined]
        for reader in readers:
            if reader not in self.functions:
                return None
            inputs = next(iter(_parameters(self.functions[reader])), None)
            for node in ast.walk(self.functions[reader]):
                parts = [n for n in ast.iter_child_nodes(node) if getattr(n, "id", "") == inputs]
                match node:
                    case ast.Subscript(slice=ast.Constant(key), ctx=ast.Load()) if parts:
                        keys.add(key)
                    case ast.Call(ast.Name(name), [first, *_]) if parts == [first]:
                        passed.append(node)
                        readers += [] if name in readers else [name]
                    case _ if parts:
                        return None
        calls = map(self._calls, _ROOTS[1:])
        is_known = all(each is not None and set(each) <= set(passed) for each in calls)
        return keys if is_known else None

    def _fields(self, function: ast.FunctionDef) -> dict[str, ast.expr]:
        """Return the constants that make_inputs returns, under this function's name for them."""
        inputs, name = self._returned_inputs(), next(iter(_parameters(function)), None)
        if function.name not in _ROOTS[1:] or not (inputs and name) or self._keys_read() is None:
            return {}
        pairs = [(k, v) for k, v in zip(inputs.keys, inputs.values) if is_literal(v)]
        return {name: ast.Dict([key for key, _ in pairs], [value for _, value in pairs])}

    def _drop_unread_fields(self) -> None:
        inputs, read = self._returned_inputs(), self._keys_read()
        if inputs and read is not None and self._calls("make_inputs") == []:
            pairs = zip(inputs.keys, inputs.values)
            kept = [(k, v) for k, v in pairs if vars(k)["value"] in read or not is_pure(v)]
            inputs.keys, inputs.values = [key for key, _ in kept], [value for _, value in kept]


def _parameters(function: ast.FunctionDef) -> dict[str, ast.expr | None]:
    """Return each parameter with its default."""
    found = function.args
    names = [each.arg for each in (*found.posonlyargs, *found.args)]
    defaults = [*[None] * (len(names) - len(found.defaults)), *found.defaults, *found.kw_defaults]
    return dict(zip([*names, *(each.arg for each in found.kwonlyargs)], defaults))


def _bound(call: ast.Call, parameters: dict[str, ast.expr | None]) -> dict[str, ast.expr]:
    named = {each.arg or "**": each.value for each in call.keywords}
    if "**" in named or any(isinstance(each, ast.Starred) for each in call.args):
        return {}
    return {k: v for k, v in parameters.items() if v} | dict(zip(parameters, call.args)) | named


def _tables(tree: ast.Module, once: set[str]) -> dict[str, ast.expr]:
    """Return the module's constants, less any that the code may change."""
    changed = set()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(_, "get"):
                pass
            case ast.Attribute(ast.Name(name)):
                changed.add(name)
            case ast.Subscript(ast.Name(name), _, ast.Store() | ast.Del()):
                changed.add(name)
    tables = {}
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) if name in once - changed:
                tables[name] = value
    return tables


def _drop_metrics(launch: ast.FunctionDef) -> None:
    """Remove the metrics from what launch returns. They are for xnb, and no part of the result."""
    for node in list(ast.walk(launch)):
        if isinstance(node, ast.Return) and isinstance(result := node.value, ast.Dict):
            keys = [getattr(key, "value", None) for key in result.keys]
            at = keys.index("metrics") if "metrics" in keys else None
            if at is not None and not isinstance(result.values[at], ast.Constant):
                del result.keys[at], result.values[at]


def _rewritten(source: str, tree: ast.Module, functions: dict[str, ast.FunctionDef]) -> str:
    """Write the changed functions into the source. The others keep their comments."""
    originals = (node for node in tree.body if isinstance(node, ast.FunctionDef))
    changed = [n for n in originals if ast.dump(functions.get(n.name, n)) != ast.dump(n)]
    if not changed:
        return source
    texts = formatted("\n".join(unparsed(functions[node.name]) for node in changed))
    lines = source.split("\n")
    for old, new in reversed(list(zip(changed, top_statements(texts)))):
        lines[first_line(old) - 1 : old.end_lineno] = [text_of(texts, new)]
    return "\n".join(lines)
