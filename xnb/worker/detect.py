"""Whose GPU is here. This also works where Triton does not import."""

from __future__ import annotations

import torch

from xnb.model.errors import XnbError
from xnb.worker.backends import opening


def detect() -> dict[str, str | bool | None]:
    found: dict[str, str | bool | None] = {"vendor": None}
    found["cpu_only"] = torch.__version__.endswith("+cpu")
    if opening.torch_sees_gpu():
        try:
            opening.open_gpu()
            from xnb.worker.backends.live import find_vendor

            found["vendor"] = find_vendor().name
        except opening.UnknownGpu as error:
            found["unknown"] = str(error)
        except XnbError as error:
            found["error"] = str(error)
    return found
