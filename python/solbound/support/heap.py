"""The memory that the core has freed."""

import ctypes


def release_free_memory() -> None:
    """glibc keeps it for later calls of malloc, but Python takes its small objects from the system, on top of it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
