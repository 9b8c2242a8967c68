"""Axes: named lists of values, whose product is the grid of a sweep."""

from __future__ import annotations

import itertools
import math
import numbers
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeGuard

from xnb.model.errors import XnbError
from xnb.model.vendors import MAIN_OPTIONS, ON_WHEN_SET
from xnb.model.versions import TRITON_AXIS, clean_versions, is_version, version_key

Value = bool | int | float | str
Config = dict[str, Value]
Axes = dict[str, list[Value]]
Key = tuple[tuple[str, Value], ...]

MAX_CELLS = 100_000
ENV_PREFIX = "env."
_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\([^()]*\)|[^,])+""")  # a shape has commas of its own
_POWER = re.compile(r"2(?:\*\*|\^)(\d{1,2})")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)


def pow2(low: int, high: int) -> list[int]:
    """Return the powers of two from 2**low to 2**high, both included."""
    if not (isinstance(low, int) and isinstance(high, int) and 0 <= low <= high <= 62):
        raise XnbError(
            f"pow2 takes two exponents from 0 to 62, the smaller first, not ({low}, {high}). "
            "For 64 to 1024, write pow2(6, 10)."
        )
    return [2**exponent for exponent in range(low, high + 1)]


def is_int(value: object) -> TypeGuard[int]:
    return type(value) is int


def is_number(value: object) -> TypeGuard[float]:
    return type(value) in (int, float)


def is_pow2(value: object) -> TypeGuard[int]:
    return is_int(value) and value > 0 and value & (value - 1) == 0


def parse_values(text: str) -> list[Value]:
    """Parse values as typed in a shell: `64,128`, `[64, 128]`, `2**6..2**9`, `1e6`, `(2,3),(4,5)`."""
    text = text.strip()
    if re.fullmatch(r"\[.*\]|\([^()]*\)", text, re.DOTALL):
        text = text[1:-1]
    values: list[Value] = []
    for word in filter(None, (part.strip() for part in _WORD.findall(text))):
        ends = [_parse_word(end.strip()) for end in word.split("..")]
        if len(ends) == 2 and all(map(is_int, ends)):
            low, high = ends
            if not (is_pow2(low) and is_pow2(high) and low <= high):
                raise XnbError(
                    f"Cannot read the range {word!r}. Give two powers of two, the smaller first, "
                    "as in 64..1024."
                )
            values += pow2(low.bit_length() - 1, high.bit_length() - 1)
        elif re.fullmatch(r"[1-9]\d*(?:[ ;]+\d+)+|0\d\d", word):
            raise XnbError(
                f"Cannot read {text!r}: put commas between values and none inside one, "
                "as in 64,128,1000000."
            )
        else:
            values.append(_parse_word(word))
    return values


def _parse_word(word: str) -> Value:
    if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"":
        return word[1:-1]
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    if power := _POWER.fullmatch(word):
        return 2 ** int(power[1])
    if len(word) > 40 or not _NUMBER.fullmatch(word):
        return word
    if word.lstrip("+-").replace("_", "").isdigit():
        return int(word)
    number = float(word)
    return int(number) if "e" in word.lower() and number.is_integer() else number


def clean_axes(axes: Mapping[str, Any]) -> Axes:
    if not isinstance(axes, Mapping):
        raise XnbError('Axes are a dict from names to lists, such as {"BLOCK": [64, 128]}.')
    return {name: clean_values(name, values) for name, values in axes.items()}


def clean_values(name: str, values: Any) -> list[Value]:
    """Return one axis as a list of distinct plain values. A single value or a string will do."""
    if not (isinstance(name, str) and name.removeprefix(ENV_PREFIX).isidentifier()):
        raise XnbError(f"{name!r} cannot name an axis. Use a parameter's name, or env.NAME.")
    if name == TRITON_AXIS:  # 3.10 is no number
        values = clean_versions(values)
    elif isinstance(values, str):
        values = [values] if name.startswith(ENV_PREFIX) and not values else parse_values(values)
    elif not isinstance(values, Iterable):
        values = [values]
    listed = list(itertools.islice(values, MAX_CELLS + 1))
    if len(listed) > MAX_CELLS:
        raise XnbError(f"The axis {name} has over {MAX_CELLS:,} values, the limit. Use fewer.")
    if not listed:
        raise XnbError(f"The axis {name} is empty. Give it at least one value.")
    return list(dict.fromkeys(_plain(name, value) for value in listed))


def _plain(name: str, value: Any) -> Value:
    if type(value).__module__ == "numpy" and value.shape == ():
        value = value.item()
    if name.startswith(ENV_PREFIX) and name.removeprefix(ENV_PREFIX) in ON_WHEN_SET and value == 0:
        return ""  # off, for such a switch, is unset
    if name == "n" and isinstance(value, float) and value.is_integer():
        value = int(value)  # 2.5e7
    if (
        name in ("n", "num_warps")
        and not (is_int(value) and value >= 0)
        and (name, value) != ("num_warps", "default")
    ):
        raise XnbError(f"The axis {name} takes whole numbers, not {value!r}.")
    if isinstance(value, bool | str) or is_int(value):
        return value
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    raise XnbError(
        f"The axis {name} has the value {value!r}. Use finite numbers, booleans and strings; "
        'give a dtype by its name, such as "float16".'
    )


def check_size(axes: Axes, times: int = 1) -> None:
    count = times * math.prod(map(len, axes.values()))
    if count > MAX_CELLS:
        raise XnbError(
            f"This sweep has {count:,} configurations, and the limit is {MAX_CELLS:,}. Shorten an axis."
        )


def check_refinable(axes: Axes, name: str) -> None:
    whole = [each for each, values in axes.items() if all(map(is_int, values))]
    if name not in whole:
        raise XnbError(
            f"There is no axis {name!r} of whole numbers to refine. There are: {', '.join(whole)}."
        )


def grid(axes: Axes) -> Iterator[Config]:
    return (dict(zip(axes, values)) for values in itertools.product(*axes.values()))


def key_of(config: Config, *without: str) -> Key:
    """Return a hashable form of a configuration, less the named axes."""
    return tuple(sorted(item for item in config.items() if item[0] not in without))


def switches_of(config: Config) -> dict[str, str]:
    """Return the environment variables that a configuration sets."""
    return {
        name.removeprefix(ENV_PREFIX): str(int(value) if isinstance(value, bool) else value)
        for name, value in config.items()
        if name.startswith(ENV_PREFIX)
    }


def for_launch(config: Config, input_axes: Iterable[str], launch_axes: Iterable[str]) -> Config:
    """Return what `launch` gets: no switch or version, and nothing that only make_inputs takes."""
    taken = ({"n", *input_axes} - set(launch_axes)) | {TRITON_AXIS}
    return {k: v for k, v in config.items() if k not in taken and not k.startswith(ENV_PREFIX)}


def ordered(values: Iterable[Value]) -> list[Value]:
    """Return the distinct values: numbers and versions ascending, then the others in the order given."""
    distinct = list(dict.fromkeys(values))
    if all(map(is_version, distinct)):
        return sorted(distinct, key=version_key)
    others = [value for value in distinct if not is_number(value)]
    return [*sorted(filter(is_number, distinct)), *others]


def is_tile_name(name: str) -> bool:
    return not name.startswith(ENV_PREFIX) and bool(re.search("(?i:block|tile)|^B[MNKVT]$", name))


def tile_axis(axes: Axes) -> str | None:
    """Return the axis that sets the tile size: by its name, or else the longest numeric one."""
    numeric = [name for name, values in axes.items() if all(map(is_number, values))]
    return max(
        (name for name in numeric if len(axes[name]) > 1),
        key=lambda name: (is_tile_name(name), name not in ("n", *MAIN_OPTIONS), len(axes[name])),
        default=None,
    )


def describe(config: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.items())
