"""Process settings under which large images move well."""

import ctypes
import os
from pathlib import Path

_PROFILE = Path(__file__).parents[1] / 'share' / 'config' / 'fastdds.xml'
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def prepare_process() -> None:
    """Give Fast DDS a large shared-memory segment, unless the user has a profile of their own."""
    if not os.environ.get('FASTDDS_DEFAULT_PROFILES_FILE'):
        os.environ.setdefault('FASTRTPS_DEFAULT_PROFILES_FILE', str(_PROFILE))
    keep_freed_memory()


def keep_freed_memory() -> None:
    """Stop glibc from giving each image's pages back, only to fault them in for the next."""
    if mallopt := getattr(ctypes.CDLL(None), 'mallopt', None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_ARENA_MAX, 1)
