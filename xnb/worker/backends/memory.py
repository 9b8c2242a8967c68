"""Read and write host memory at arrays of addresses.

Triton's interpreter has the same in C++, but that of 3.0 loses stores under NumPy 2.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable

import numpy as np


def _window(addresses: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Return an array with an element at every byte of their range, and their indices in it."""
    low = int(addresses.min())
    count = int(addresses.max()) - low + 1
    memory = (ctypes.c_char * (count + dtype.itemsize - 1)).from_address(low)
    return np.ndarray(count, dtype, memory, strides=(1,)), addresses - np.uint64(low)  # type: ignore[arg-type]


def load(addresses: np.ndarray, mask: np.ndarray, other: np.ndarray, dtype: np.dtype) -> np.ndarray:
    mask = np.broadcast_to(mask, addresses.shape)
    values = np.array(np.broadcast_to(other, addresses.shape), dtype)
    if mask.any():
        window, at = _window(addresses[mask], values.dtype)
        values[mask] = window[at]
    return values


def store(addresses: np.ndarray, values: np.ndarray, mask: np.ndarray) -> None:
    mask = np.broadcast_to(mask, addresses.shape)
    if mask.any():
        window, at = _window(addresses[mask], values.dtype)
        window[at] = np.broadcast_to(values, addresses.shape)[mask]


def update(
    addresses: np.ndarray,
    mask: np.ndarray,
    dtype: np.dtype,
    change: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Do an atomic, whose lanes take turns. `change` gets the old values and their flat lanes."""
    old = np.zeros(addresses.shape, dtype)
    waiting = np.flatnonzero(np.broadcast_to(mask, addresses.shape))
    if len(waiting):
        window, at = _window(addresses.flat[waiting], old.dtype)
        order = np.argsort(at, kind="stable")
        turn = np.arange(len(at)) - np.searchsorted(at[order], at[order])
        by_turn = order[np.argsort(turn, kind="stable")]
        for group in np.split(by_turn, np.cumsum(np.bincount(turn))[:-1]):
            old.flat[waiting[group]] = found = window[at[group]]
            window[at[group]] = change(found, waiting[group])
    return old
