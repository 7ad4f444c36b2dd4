"""Allocator and kernel cache settings that avoid repeated work in CPU training steps."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
ONE_GIB = 1 << 30
# oneDNN compiles a bf16 kernel for each matrix shape, and by default caches too few for an epoch.
# Each takes 0.3 MB, and as much again in torch's own cache, which saves no time.
CACHE_CAPACITIES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "6144", "LRU_CACHE_CAPACITY": "16"}


def configure_cpu_caches() -> None:
    """Retain freed pages and compiled kernels, unless the environment configures them."""
    for variable, capacity in CACHE_CAPACITIES.items():
        os.environ.setdefault(variable, capacity)
    # glibc returns large blocks to the system, and the next step page-faults them in again.
    if platform.libc_ver()[0] == "glibc" and not any(v.startswith("MALLOC_") for v in os.environ):
        for parameter in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, ONE_GIB)
