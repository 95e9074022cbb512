"""The call that a distribution's Python has, and conda-forge's lacks since it is built for an old glibc.

The project's environment imports a copy of this at each start. Without it the product would take its way for macOS.
"""

import os
import sys


def _memfd_create(name: str) -> int:
    import ctypes

    close_on_exec = 1
    if (descriptor := int(ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), close_on_exec))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


if sys.platform == "linux":
    vars(os).setdefault("memfd_create", _memfd_create)
