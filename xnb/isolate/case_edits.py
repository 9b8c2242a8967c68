"""Ways to make the rest of a case smaller: its arguments, its outputs, its inputs and its sizes."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from xnb.isolate.draft import Draft, Edit
from xnb.model.axes import Config, is_int, is_pow2, is_tile_name
from xnb.pysource import dead_code, trees
from xnb.pysource.trees import called, reads, without

_Literal = ast.Tuple | ast.List | ast.Dict


def host_functions(tree: ast.Module) -> list[ast.FunctionDef]:
    return [each for each in trees.functions(tree).values() if each not in trees.kernels(tree)]


def _items(literal: _Literal) -> dict[str | int, list[ast.expr | None]]:
    """Return the nodes of each element, by its index or its key."""
    if isinstance(literal, ast.Dict):
        pairs = zip(literal.keys, literal.values)
        return {key.value: [key, value] for key, value in pairs if isinstance(key, ast.Constant)}  # type: ignore[misc]
    return {index: [element] for index, element in enumerate(literal.elts)}


def _returned(tree: ast.Module, *names: str) -> list[_Literal]:
    found = []
    for function in filter(None, map(trees.functions(tree).get, names)):
        for statement in trees.statements(function):
            value = statement.value if isinstance(statement, ast.Return) else None
            if isinstance(value, ast.DictComp | ast.ListComp):
                value = value.generators[0].iter
            if isinstance(value, _Literal):
                found.append(value)
    return found


def fewer_outputs(tree: ast.Module) -> Iterator[Edit]:
    """Keep only one output, and then all but one. The reference loses the same."""
    literals = [each for each in _returned(tree, "launch", "reference") if len(_items(each)) > 1]
    names = list(dict.fromkeys(name for each in literals for name in _items(each)))
    choices = [[name] for name in names] + [[n for n in names if n != name] for name in names]
    for kept in choices:
        changes: dict[ast.AST, object] = {}
        for literal in literals:
            gone = [nodes for name, nodes in _items(literal).items() if name not in kept]
            changes |= without(node for nodes in gone for node in nodes)
        yield Edit(changes)
    single = [
        each for each in _returned(tree, "launch", "reference") if isinstance(each, ast.Tuple)
    ]
    if single and all(len(each.elts) == 1 for each in single):
        yield Edit({each: each.elts[0] for each in single})


def fewer_launches(tree: ast.Module) -> Iterator[Edit]:
    """Drop a launch, or a kernel that a table holds."""
    names = {kernel.name for kernel in trees.kernels(tree)}
    launches = [
        statement
        for function in host_functions(tree)
        for statement in trees.statements(function)
        if isinstance(statement, ast.Expr) and trees.is_launch(statement.value)
    ]
    yield from (Edit(without([each])) for each in launches if len(launches) > 1)
    for literal in (node for node in ast.walk(tree) if isinstance(node, _Literal)):
        for nodes in _items(literal).values():
            if isinstance(nodes[-1], ast.Name) and nodes[-1].id in names:
                yield Edit(without(nodes))
                for launch in launches:  # as in KERNELS[form][grid](...)
                    chosen = vars(launch.value)["func"].value
                    if not isinstance(chosen, ast.Name):
                        yield Edit({chosen: nodes[-1]})


def fewer_arguments(draft: Draft) -> Iterator[Edit]:
    for kernel in trees.kernels(draft.tree):
        used = reads(node for each in kernel.body for node in ast.walk(each))
        unused = [name for name in trees.parameters(kernel) if name not in used]
        for names in [unused, *([name] for name in unused)] if unused else []:
            yield _without_arguments(draft, kernel, names)


def _without_arguments(draft: Draft, kernel: ast.FunctionDef, names: list[str]) -> Edit:
    defaults = trees.parameters(kernel)
    changes = without(each for each in kernel.args.args if each.arg in names)
    changes |= without(defaults[name] for name in names)
    tables = [node for node in ast.walk(draft.tree) if isinstance(node, ast.Dict)]
    for call in ast.walk(draft.tree):
        if isinstance(call, ast.Call) and called(call) == kernel.name:
            by_name = {each.arg for each in call.keywords}
            if None in by_name:  # **config, or a table of arguments
                by_name |= draft.failing.keys() - {"n"}
                changes |= without(
                    node for table in tables for n in names for node in _items(table).get(n, [])
                )
            positional = [name for name in defaults if name not in by_name]
            values = _spread(call.args, sum(defaults[name] is None for name in positional))
            changes[call] = ast.Call(
                call.func,
                [value for name, value in zip(defaults, values) if name not in names],
                [each for each in call.keywords if each.arg not in names],
            )
    config = {name: value for name, value in draft.failing.items() if name not in {*names} - {"n"}}
    return Edit(changes, config)


def _spread(arguments: list[ast.expr], count: int) -> list[ast.expr]:
    """Return the arguments with `*inputs` written as its elements."""
    values = []
    for argument in arguments:
        if isinstance(argument, ast.Starred):
            whole, length = ast.unparse(argument.value), count - len(arguments) + 1
            values += [trees.expression(f"{whole}[{index}]") for index in range(length)]
        else:
            values.append(argument)
    return values


def fewer_inputs(tree: ast.Module) -> Iterator[Edit]:
    maker, launch = map(trees.functions(tree).get, ("make_inputs", "launch"))
    if not (maker and launch and launch.args.args):
        return
    whole = launch.args.args[0].arg
    lookups: dict[object, list[ast.Constant]] = {}
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(ast.Name(id=name), ast.Constant() as key) if name == whole:
                lookups.setdefault(key.value, []).append(key)
    assigned = [each.value for each in maker.body if isinstance(each, ast.Assign)]
    for literal in [*_returned(tree, "make_inputs"), *assigned] if lookups else []:
        items = _items(literal) if isinstance(literal, _Literal) else {}
        if lookups.keys() < items.keys():
            changes = without(n for name in items.keys() - lookups.keys() for n in items[name])
            for index, old in enumerate(sorted(filter(is_int, lookups))):
                changes |= dict.fromkeys(lookups[old], ast.Constant(index))
            yield Edit(changes)


def dead_host_code(tree: ast.Module) -> Iterator[Edit]:
    """Drop only dead statements: a stand-in for a GPU would not miss `x = x.to(device)`."""
    dead = [each for function in host_functions(tree) for each in dead_code.dead_on_host(function)]
    yield Edit(without(dead))
    yield from (Edit(without([each])) for each in reversed(dead))


def fewer_host_branches(tree: ast.Module) -> Iterator[Edit]:
    for function in host_functions(tree):
        for statement in trees.statements(function):
            if isinstance(statement, ast.Assert):
                yield Edit(without([statement]))
            elif isinstance(statement, ast.If) and "device" not in ast.unparse(statement.test):
                yield Edit({statement: statement.orelse})
                if not isinstance(statement.body[-1], ast.Raise):
                    yield Edit({statement: statement.body})
        for block in trees.blocks(function):
            ends = [i for i, each in enumerate(block[:-1]) if isinstance(each, ast.Return)]
            yield from (Edit(without(block[end + 1 :])) for end in ends)


def smaller_constants(tree: ast.Module) -> Iterator[Edit]:
    """Make a global size such as ROWS = 4 smaller."""
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant):
            size = statement.value.value
            for value in (1, 2) if is_int(size) else ():
                yield Edit({statement.value: ast.Constant(value)}, resizes=True)


def one_program(tree: ast.Module) -> Iterator[Edit]:
    for call in filter(trees.is_launch, ast.walk(tree)):
        yield Edit({vars(call)["func"].slice: trees.expression("(1,)")})


def smaller_passing_sizes(failing: Config, passing: Config | None) -> Iterator[Edit]:
    """Shrink the passing size, where it is the size that makes the difference."""
    if passing and passing["n"] != failing["n"]:
        tiles = [value for name, value in failing.items() if is_tile_name(name) and is_int(value)]
        for n in sorted({1, 16, *tiles, *(2 * tile for tile in tiles)}):
            yield Edit(passing=passing | {"n": n}, resizes=True)


def smaller_configurations(config: Config) -> Iterator[Edit]:
    sizes = {name: value for name, value in config.items() if is_int(value) and value > 1}
    tiles = {name: value for name, value in sizes.items() if is_pow2(value) and name != "n"}
    warps = tiles.pop("num_warps", 1)
    changes: list[Config] = []
    if n := sizes.get("n"):
        # What often matters is the remainder by a tile, and by 16, which Triton specialises on.
        steps = [*tiles.values(), 16]
        values = {n % step + step * whole for step in steps for whole in (0, 1, 2)}
        values |= {n >> shift for shift in (1, 2, 4)} | {1, 16}
        changes += [{"n": value} for value in sorted(values) if 0 < value < n]
    for name, value in tiles.items():
        for by in sorted({warps, 2}, reverse=True) if warps > 1 else []:  # lanes for each warp stay
            changes.append({name: max(1, value // by), "num_warps": warps // by})
    for name, value in sizes.items():
        if name != "n":
            changes += [{name: value // by} for by in (64, 8, 2) if value >= by]
            changes += [{name: value // 2, "n": n // 2}] if n and name in tiles else []
    yield from (Edit(config=config | change, resizes=True) for change in changes)
    for name in config:
        if name not in ("n", "num_warps") and not is_tile_name(name):
            yield Edit(config={k: v for k, v in config.items() if k != name})
