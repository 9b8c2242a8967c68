"""Tables of raw addresses, as a grouped matmul takes. A case builds them anew for each launch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

MAX_ENTRIES = 1024


class Tables:
    def __init__(self, arguments: dict[str, Any], alive: Iterable[Any]) -> None:
        self.targets: dict[str, Any] = {}  # the tensors that are pointed to
        self.texts: dict[str, str] = {}  # by argument, an expression for its table
        self._alive = [*arguments.values(), *alive]
        for key, table in arguments.items():
            if table.dtype in (torch.int64, torch.uint64) and 0 < table.numel() <= MAX_ENTRIES:
                self._add(key, table)

    def _add(self, key: str, table: Any) -> None:
        addresses = table.flatten().tolist()
        owners = [self._owner(address) for address in addresses]
        if not any(addresses) or any(a and o is None for a, o in zip(addresses, owners)):
            return
        entries = []
        for address, owner in zip(addresses, owners):
            if owner is None:
                entries.append("0")
                continue
            new = f"{key}_{len(entries)}"
            name = next((k for k, each in self.targets.items() if each is owner), new)
            self.targets[name], offset = owner, address - owner.data_ptr()
            entries.append(f"inputs[{name!r}].data_ptr()" + f" + {offset}" * bool(offset))
        self.texts[key] = f"inputs[{key!r}].new_tensor([{', '.join(entries)}])"

    def _owner(self, address: int) -> Any:
        """The largest tensor whose memory holds it, so that all of that is compared."""
        owners = [
            tensor
            for tensor in self._alive
            if 0 <= address - (memory := tensor.untyped_storage()).data_ptr() < memory.nbytes()
        ]
        return max(owners, key=torch.numel, default=None)
