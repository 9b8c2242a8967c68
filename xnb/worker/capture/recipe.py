"""A launch's tensors as the torch calls that made them. Each recipe is run to prove it."""

from __future__ import annotations

import keyword
from collections.abc import Iterable
from typing import Any

import torch

from xnb.worker.capture.statements import Statements, Untraceable
from xnb.worker.capture.tape import RANDOM, Step, Value, history, is_unfilled, name_of
from xnb.worker.poison import PoisonMode, as_integers

_RESERVED = ("n", "device", "torch", "inputs", "meta", "grid", "config", "float")


class _Redraw(PoisonMode):
    """Gives each random call the numbers that it gave the first time."""

    def __init__(self, steps: Iterable[Step]) -> None:
        super().__init__()
        self._drawn = (step.drawn for step in steps if RANDOM.search(step.name))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        drawn = next(self._drawn, None) if RANDOM.search(name_of(func)) else None
        return result if drawn is None else result.copy_(drawn)


def run(lines: list[str], scope: dict[str, Any], redraw: Iterable[Step] = ()) -> dict[str, Any]:
    """The variables afterwards. The user's random generator is left as it was."""
    scope = {"torch": torch, "device": "cpu", **scope}
    with torch.random.fork_rng(devices=[]), torch.no_grad(), _Redraw(redraw):
        torch.default_generator.manual_seed(0)  # as in a worker
        try:
            with torch._C._EnableTorchFunction():
                exec("\n".join(lines), scope)
        except Exception as error:
            raise Untraceable(f"its torch calls fail when xnb repeats them: {error}") from None
    return scope


def variable(key: str) -> str:
    return f"{key}_" if key in _RESERVED or keyword.iskeyword(key) else key


class Recipe:
    """The body of make_inputs."""

    def __init__(
        self, values: dict[str, Value], until: int, seed: int, more: Iterable[Step] = ()
    ) -> None:
        self.values, self.until, self.seed = values, until, seed
        self.steps = sorted({*history(values.values(), until), *more}, key=lambda step: step.time)
        if not all(value.made_by for value in values.values()):
            raise Untraceable("a tensor was made where xnb could not see it")
        names = {value: variable(key) for key, value in reversed(values.items())}
        self.views = {key: names[value] for key, value in values.items()}
        self.statements = Statements(self.steps, names, "device").lines
        self.is_random = any(RANDOM.search(step.name) for step in self.steps)
        if self.is_random and seed:
            self.statements.insert(0, f"torch.manual_seed({seed})")

    def was_read(self, before: int, *, random_only: bool) -> bool:
        """Whether a number that the code took from these tensors may have gone into the case."""
        steps = [s for s in self.steps if RANDOM.search(s.name) or not random_only]
        return any(step.read_at is not None and step.read_at < before for step in steps)

    def make(self, *, redraw: bool) -> dict[str, Any]:
        # torch.manual_seed would also seed the user's GPUs.
        lines = [
            s.replace("torch.manual_seed", "torch.default_generator.manual_seed")
            for s in self.statements
        ]
        scope = run(lines, {}, self.steps if redraw else ())
        return {key: scope[name] for key, name in self.views.items()}

    def gives(self, tensors: dict[str, Any], *, redraw: bool) -> bool:
        made = self.make(redraw=redraw)
        if _sharing(made[key] for key in tensors) != _sharing(tensors.values()):
            return False
        return all(self._is_same(key, made[key], tensor) for key, tensor in tensors.items())

    def _is_same(self, key: str, made: Any, tensor: Any) -> bool:
        if _layout(made) != _layout(tensor):
            return False
        return is_unfilled(self.values[key], self.until) or torch.equal(_bits(made), _bits(tensor))


def _layout(tensor: Any) -> tuple[Any, ...]:
    size = tensor.untyped_storage().nbytes()
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), size


def _sharing(tensors: Iterable[Any]) -> list[int]:
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [storages.index(each) for each in storages]


def _bits(tensor: Any) -> Any:
    tensor = tensor.detach().cpu()
    return as_integers(torch.view_as_real(tensor) if tensor.is_complex() else tensor)
