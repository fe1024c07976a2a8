"""Picks a matmul kernel for a growing batch: python pick.py WEIGHTS"""

import enum
import sys

from kernelfleet_selector import Kernel, Query, Selector


class Matmul(enum.Enum):
    """The kernels that this runtime has."""

    GEMV = "gemv"
    TILED = "tiled"


def own_kernel(kernel: Kernel) -> Matmul | None:
    if "gemv" in kernel.name:
        return Matmul.GEMV
    return Matmul.TILED if "tiled" in kernel.name or "blocked" in kernel.name else None


# Add device="h100_sxm" when the file knows more than one device.
picker = Selector.load(sys.argv[1]).picker(Query("matmul", dtype="f32"), ["m", "n", "k"], own_kernel)

for m in [1, 16, 256]:
    pick = picker.predict(m=m, n=512, k=512)
    low, high = pick.interval_us
    print(f"m={m}: {pick.kernel.value}, {pick.time_us:.1f} us ({low:.1f} to {high:.1f})")
