"""Process-wide settings that suit a server."""

from __future__ import annotations

import ctypes
import platform
import sys

# A thread that wants the GIL waits this long for a running loop to give it up. Python's 5 ms would be paid many times
# over by each call that arrives meanwhile.
_SWITCH_INTERVAL = 0.0005

# Left alone, glibc hands each freed block or chunk back to the system, and the page faults of getting it again cost
# more than the copy into it. These are its M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX.
_MALLOC_OPTIONS = {-1: 64 << 20, -3: 32 << 20, -8: 2}


def tune_process() -> None:
    sys.setswitchinterval(_SWITCH_INTERVAL)
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
