"""Ways to make a kernel smaller. Each is a guess, which a run then accepts or rejects."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from xnb.isolate.draft import Edit
from xnb.pysource import trees
from xnb.pysource.trees import called, own_nodes, reads, replaced, without, writes

_MAX_LINE = 72  # it then fits on one line, with its indent and its comment


def fewer_statements(function: ast.FunctionDef) -> Iterator[Edit]:
    """Keep only one statement that acts, and then drop runs of statements."""
    acting = [each for each in trees.statements(function) if isinstance(each, ast.Expr)]
    for kept in acting if len(acting) > 2 else []:
        yield Edit(without(each for each in acting if each is not kept))
    for block in trees.blocks(function):
        length = len(block)
        while length:
            for start in reversed(range(0, len(block), length)):
                yield Edit(without(block[start : start + length]))
            length //= 2


def settled_branches(tree: ast.Module) -> Edit:
    """Remove each branch that a launch's flags rule out. In a library's kernel that is often half."""
    changes: dict[ast.AST, object] = {}
    kernels = {kernel.name: kernel for kernel in trees.kernels(tree)}
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if not (trees.is_launch(call) and (kernel := kernels.get(called(call)))):
            continue
        given = dict(zip(trees.parameters(kernel), call.args))
        given |= {each.arg: each.value for each in call.keywords if each.arg}
        flags = {k: v.value for k, v in given.items() if isinstance(v, ast.Constant)}
        for statement in reversed(trees.statements(kernel)):  # inner ones first
            match statement:
                case ast.If(ast.Name(name)) if name in flags:
                    taken = ast.Module(statement.body if flags[name] else statement.orelse, [])
                    changes[statement] = replaced(taken, changes).body
    return Edit(changes)


def unwrapped(function: ast.FunctionDef) -> Iterator[Edit]:
    """Put the body of a loop or a branch in its place."""
    for statement in trees.statements(function):
        match statement:
            case ast.If():
                yield Edit({statement: statement.body})
                yield Edit({statement: statement.orelse})
            case ast.While() | ast.With():
                yield Edit({statement: statement.body})
            case ast.For(target=ast.Name(id=name), iter=ast.Call(args=limits)):
                start = limits[0] if len(limits) > 1 else ast.Constant(0)
                first = trees.assignment(name, start, statement.lineno)
                yield Edit({statement: [first, *statement.body]})


def earlier_values_stored(kernel: ast.FunctionDef) -> Iterator[Edit]:
    """Store an earlier value, which can cut off a long chain of arithmetic."""
    names: dict[str, None] = {}
    for statement in trees.statements(kernel):
        for node in own_nodes(statement):
            if isinstance(node, ast.Call) and called(node) == "store" and len(node.args) > 1:
                for name in names:
                    yield Edit({node.args[1]: trees.expression(name)})
        nodes = list(own_nodes(statement))
        if "load" in map(called, nodes) or reads(nodes) & names.keys():
            names |= dict.fromkeys(sorted(writes(nodes)))


def simpler_values(kernel: ast.FunctionDef) -> Iterator[Edit]:
    """Simplify expressions, the last first, since more of the others may then go."""
    variables = writes(ast.walk(kernel)) | trees.parameters(kernel).keys()
    for statement in reversed(trees.statements(kernel)):
        if isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
            plain = trees.assignment(statement.target.id, statement.value, statement.lineno)
            yield Edit({statement: plain})
        for field in ("value", "test", "iter"):
            if value := getattr(statement, field, None):
                if not isinstance(statement, ast.Expr | ast.For):
                    yield from _replacements(value, variables, is_address=False)
                yield from _simpler_inside(value, variables, is_address=False)


def _is_access(node: ast.AST) -> bool:
    return called(node) in ("load", "store") or called(node).startswith("atomic_")


def _replacements(node: ast.expr, variables: set[str], is_address: bool) -> Iterator[Edit]:
    """Replace an expression by one of its operands, or by a constant."""

    def varies(part: ast.expr) -> bool:
        return not isinstance(part, ast.Tuple | ast.List) and bool(
            reads(ast.walk(part)) & variables
        )

    if isinstance(node, ast.Name | ast.Attribute | ast.Compare) or called(node) == "arange":
        return
    if varies(node) or isinstance(node, ast.Call):
        parts = [] if _is_access(node) else _operands(node, variables)
        yield from (Edit({node: part}) for part in parts if varies(part))
        yield from (Edit({node: ast.Constant(number)}) for number in (0, 1) if not is_address)


def _simpler_inside(node: ast.expr, variables: set[str], is_address: bool) -> Iterator[Edit]:
    if isinstance(node, ast.Call):
        optional = node.args[1 if called(node) == "load" else 2 :] if _is_access(node) else []
        yield Edit(without([*optional, *node.keywords]))
        yield from (Edit(without([each])) for each in [*node.keywords, *optional[-1:]])
    for index, part in enumerate(_operands(node, variables)):
        leads = index == 0 and (is_address or _is_access(node))
        yield from _replacements(part, variables, leads)
        yield from _simpler_inside(part, variables, leads)


def _operands(node: ast.expr, variables: set[str]) -> list[ast.expr]:
    if isinstance(node, ast.Call):
        function = node.func
        is_method = isinstance(function, ast.Attribute) and reads(ast.walk(function)) & variables
        owner = [vars(function)["value"]] if is_method else []
        return [*owner, *node.args, *(each.value for each in node.keywords)]
    if isinstance(node, ast.Subscript):
        return [node.value]
    if isinstance(node, ast.Attribute):  # x.dtype, x.shape
        return []
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def fewer_targets(kernel: ast.FunctionDef) -> Iterator[Edit]:
    """Turn `i, j = a, b` into `i = a`, where nothing reads j."""
    used = reads(ast.walk(kernel))
    for statement in trees.statements(kernel):
        match statement:
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) if len(names) == len(values):
                kept = [(n, v) for n, v in zip(names, values) if writes(ast.walk(n)) & used]
                if len(kept) == 1:
                    yield Edit({statement.targets[0]: kept[0][0], statement.value: kept[0][1]})
                else:
                    gone = [pair for pair in zip(names, values) if pair not in kept]
                    yield Edit(without(node for pair in gone for node in pair))


def folded_constants(kernel: ast.FunctionDef) -> Iterator[Edit]:
    for node in ast.walk(kernel):
        match node:
            case (
                ast.BinOp(ast.Constant(0), ast.Add(), other)
                | ast.BinOp(other, ast.Add() | ast.Sub(), ast.Constant(0))
                | ast.BinOp(ast.Constant(1), ast.Mult(), other)
                | ast.BinOp(other, ast.Mult(), ast.Constant(1))
            ):
                yield Edit({node: other})
            case ast.BinOp(ast.Constant(0) as zero, ast.Mult()) | ast.BinOp(
                _, ast.Mult(), ast.Constant(0) as zero
            ):
                yield Edit({node: zero})


def inlined_variables(kernel: ast.FunctionDef, *, copies_only: bool) -> Iterator[Edit]:
    for block in trees.blocks(kernel):
        for index, statement in enumerate(block):
            names = writes(own_nodes(statement))
            if not isinstance(statement, ast.Assign | ast.AnnAssign) or len(names) != 1:
                continue
            value = statement.value
            is_copy = isinstance(value, ast.Name | ast.Constant)
            if value and is_copy == copies_only:
                changes, uses = _substituted(names.pop(), value, block[index + 1 :])
                lines = [trees.first_line(each) for each in changes.values()]
                if is_copy or (uses == 1 and len(lines[0]) <= _MAX_LINE):
                    yield Edit(changes | without([statement]))


def _substituted(
    name: str, value: ast.expr, later: list[ast.stmt]
) -> tuple[dict[ast.stmt, ast.stmt], int]:
    """Put the value into each statement that uses it, and count the uses."""
    changes, count = {}, 0
    for statement in later:
        new = statement
        assigns = name in writes(ast.walk(statement))
        if assigns and isinstance(statement, ast.AugAssign):
            total = ast.BinOp(trees.expression(name), statement.op, statement.value)
            new = trees.assignment(name, total, statement.lineno)
        if uses := trees.uses_of(name, ast.walk(new)):
            changes[statement] = replaced(new, dict.fromkeys(uses, value))
            count += len(uses)
        if assigns:
            break
    return changes, count


def inlined_helpers(tree: ast.Module) -> Iterator[Edit]:
    """Inline all the calls of one helper at once, since only then can it go."""
    every = trees.kernels(tree)
    for helper in every:
        changes = {}
        for kernel in every:
            taken = writes(ast.walk(kernel)) | trees.parameters(kernel).keys()
            for statement in trees.statements(kernel):
                calls = [n for n in own_nodes(statement) if called(n) == helper.name]
                if len(calls) == 1 and isinstance(calls[0], ast.Call) and kernel is not helper:
                    changes[statement] = _inlined(helper, statement, calls[0], taken)
        if changes:
            yield Edit(changes)


def _inlined(
    helper: ast.FunctionDef, statement: ast.stmt, call: ast.Call, taken: set[str]
) -> list[ast.stmt]:
    defaults = trees.parameters(helper)
    given = defaults | dict(zip(defaults, call.args)) | {k.arg: k.value for k in call.keywords}
    nodes = [node for each in helper.body for node in ast.walk(each)]
    assigned = writes(nodes)
    own = {name: f"{helper.name}_{name}" if name in taken else name for name in assigned}
    changes: dict[ast.AST, ast.expr | None] = {}
    for node in nodes:
        if isinstance(node, ast.Name) and node.id in own:
            changes[node] = ast.Name(own[node.id], node.ctx)
        elif isinstance(node, ast.Name) and given.get(node.id):
            changes[node] = given[node.id]
    body: list[ast.stmt] = [
        trees.assignment(own[name], value, statement.lineno)
        for name, value in given.items()
        if name in own and value
    ]
    body += replaced(helper, changes).body
    if isinstance(body[-1], ast.Return) and body[-1].value:
        return [*body[:-1], replaced(statement, {call: body[-1].value})]
    return body
