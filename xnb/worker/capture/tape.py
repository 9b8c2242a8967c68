"""Notes the torch calls of running code, so that a case can say how each tensor was made."""

from __future__ import annotations

import contextlib
import itertools
import re
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakIdKeyDictionary

from xnb.worker.capture.numpy_checks import NumpyChecks

MAX_DEPTH = 100  # calls in a row. A longer history is forgotten, so a training loop stays small
MAX_DRAWN_BYTES = 1 << 30
RANDOM = re.compile(r"^rand|normal|uniform|bernoulli|multinomial|exponential|dropout|poisson")
COMPARISONS = ("isclose", "allclose", "equal", "eq", "__eq__", "sub")  # assert_close calls isclose
# After these, numbers or shapes in the code may depend on a tensor's values.
_READS_VALUES = {
    "item",
    "tolist",
    "numpy",
    "__array__",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
}
_READS_VALUES |= {
    "nonzero",
    "argwhere",
    "unique",
    "unique_consecutive",
    "masked_select",
    "bincount",
}


@dataclass(eq=False)
class Step:
    """One call, with a Value in place of each tensor. A kernel's launch has no function."""

    time: int
    function: Any = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    result: Any = None
    depth: int = 0
    drawn: Any = None  # the numbers that a random call gave
    read_at: int | None = None  # when the code first looked at values that come from it

    @property
    def name(self) -> str:
        return name_of(self.function)

    @property
    def takes_a_number(self) -> bool:
        leaves = tree_leaves((self.args, self.kwargs))
        return any(isinstance(leaf, int | float | slice) for leaf in leaves)

    @property
    def inputs(self) -> list[Value]:
        return values_in((self.args, self.kwargs))


@dataclass(eq=False)
class Value:
    """A tensor object. Views of one storage share `writes`."""

    made_by: Step | None  # None if the tape did not see it
    writes: list[Step]
    form: tuple[Any, ...]  # its dtype, shape, strides and offset


def name_of(function: Any) -> str:
    return getattr(function, "__name__", "")


def values_in(tree: Any) -> list[Value]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Value)]


def form_of(tensor: Any) -> tuple[Any, ...]:
    return tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


def history(values: Iterable[Value], until: int, since: int = -1) -> list[Step]:
    """The steps, from the time `since` on, that gave the values what they held at `until`."""
    steps: dict[Step, None] = {}
    needed = [(value, until) for value in values]
    for value, time in needed:
        for step in filter(None, [value.made_by, *value.writes]):
            if since <= step.time < time and step not in steps:
                steps[step] = None
                needed += [(each, step.time) for each in step.inputs]
    return sorted(steps, key=lambda step: step.time)


def is_unfilled(value: Value, until: int) -> bool:
    """Whether it came from torch.empty or its kin, and nothing had written it by then."""
    if value.made_by is None or any(step.time < until for step in value.writes):
        return False
    viewed = [each for each in value.made_by.inputs if each.writes is value.writes]
    return is_unfilled(viewed[0], until) if viewed else "empty" in value.made_by.name


def is_plain(value: Any) -> bool:
    plain = type(value) in (torch.Tensor, torch.nn.Parameter)
    return plain and value.layout == torch.strided and torch._C._has_storage(value)


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else tensor._version


class Tape(TorchFunctionMode):
    """`compared` hears of each call that may compare two tensors, before it is made."""

    def __init__(self, compared: Callable[[str, Any, dict[str, Any]], None]) -> None:
        super().__init__()
        self._compared = compared
        self._clock = itertools.count()
        self._values = WeakIdKeyDictionary()
        self._writes = WeakIdKeyDictionary()  # by storage
        self._drawn_bytes = 0
        self._numpy, self._patches = NumpyChecks(compared), contextlib.ExitStack()

    def __enter__(self) -> Tape:
        self._patches.enter_context(self._numpy.watching())
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        self._patches.close()
        super().__exit__(*error)

    def tensors(self) -> list[Any]:
        """Those that it has seen, and that are still alive."""
        return list(self._values)

    def now(self) -> int:
        return next(self._clock)

    def value_of(self, tensor: Any) -> Value:
        if tensor not in self._values:
            self._remember(tensor, None)
        return self._values[tensor]

    def note_write(self, value: Value, step: Step) -> None:
        if len(value.writes) >= MAX_DEPTH:
            value.writes[:] = [Step(value.writes[0].time)]  # as opaque as a launch
        value.writes.append(step)

    def _remember(self, tensor: Any, step: Step | None) -> Value:
        writes = self._writes.setdefault(tensor.untyped_storage(), [])
        self._values[tensor] = Value(step, writes, form_of(tensor))
        return self._values[tensor]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
            is_traced = all(map(is_plain, tensors))
            versions = [_version(tensor) for tensor in tensors if is_traced]
            if is_traced and name_of(func) in COMPARISONS:
                self._compared(name_of(func), args, kwargs)
        result = func(*args, **kwargs)
        if is_traced:
            with torch._C.DisableTorchFunction():
                changed = [t for t, before in zip(tensors, versions) if _version(t) != before]
                self._note(func, args, kwargs, result, changed)
                if name_of(func) == "numpy":
                    self._numpy.note(result, args[0])
        return result

    def _note(self, func: Any, args: Any, kwargs: Any, result: Any, changed: list[Any]) -> None:
        name = name_of(func)
        made = [each for each in tree_leaves(result) if is_plain(each) and each not in self._values]
        if not (made or changed or name in _READS_VALUES):
            return
        args, kwargs = tree_map(lambda x: self.value_of(x) if is_plain(x) else x, (args, kwargs))
        step = Step(self.now(), func, args, kwargs)
        earlier = [s for value in step.inputs for s in (value.made_by, *value.writes[-1:]) if s]
        step.depth = 1 + max((each.depth for each in earlier), default=0)
        picks = name == "__getitem__" and any(v.form[0] == torch.bool for v in step.inputs[1:])
        if name in _READS_VALUES or picks:
            for each in history(step.inputs, step.time):
                each.read_at = each.read_at or step.time
        if step.depth > MAX_DEPTH:
            step = Step(step.time)
        elif RANDOM.search(name):
            self._keep_drawn(step, (made or changed or [None])[0])
        for tensor in made:
            self._remember(tensor, step)
        step.result = tree_map(lambda x: self.value_of(x) if is_plain(x) else None, result)
        for tensor in changed:
            self.note_write(self.value_of(tensor), step)

    def _keep_drawn(self, step: Step, tensor: Any) -> None:
        if tensor is not None and self._drawn_bytes + tensor.nbytes <= MAX_DRAWN_BYTES:
            step.drawn = tensor.detach().to("cpu", copy=True)
            self._count_drawn(tensor.nbytes)
            weakref.finalize(step, self._count_drawn, -tensor.nbytes)

    def _count_drawn(self, size: int) -> None:
        self._drawn_bytes += size
