"""Makes this process cheaper to fork, and its children cheaper to end."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path

_MADV_COLLAPSE = 25


def use_huge_pages() -> None:
    """Moves the heaps to huge pages, so that their page tables are short. Linux 6.1 can; elsewhere nothing happens.

    With PyTorch loaded, copying and freeing those tables is a quarter of a small workload's time.
    """
    if sys.platform != "linux":
        return
    advise = ctypes.CDLL(None).madvise
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            addresses, permissions, _, _, _, *name = line.split()
            if permissions == b"rw-p" and name in ([], [b"[heap]"]):
                start, end = (int(each, 16) for each in addresses.split(b"-"))
                advise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)
