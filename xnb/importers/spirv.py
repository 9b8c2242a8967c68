"""Turn a SPIR-V module into a case that Intel's GPU compiler builds."""

from __future__ import annotations

import struct

from xnb.importers.compile_only import IrKernel
from xnb.model import spirv
from xnb.model.errors import XnbError


def is_spirv(content: bytes) -> bool:
    """By its first bytes, since GitHub makes people rename such a file."""
    return content.startswith(struct.pack("<I", spirv.MAGIC))


def kernel_in(content: bytes) -> IrKernel:
    try:
        names, (warps, _) = spirv.kernel_names(content), spirv.group_shape(content)
    except (ValueError, struct.error):
        raise XnbError(
            "The SPIR-V is damaged: it is cut short, or was saved as text. Ask for it in a zip."
        ) from None
    if not names:
        raise XnbError("The SPIR-V has no compute kernel. Ask for the .spv from Triton's cache.")
    return IrKernel(names[0], "spirv", content, "xpu", [{"num_warps": warps}])
