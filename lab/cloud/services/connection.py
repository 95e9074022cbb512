"""A TLS connection that does not inherit the failure of another."""

import _ssl
import ctypes

from cheroot.server import HTTPConnection

_OPENSSL = ctypes.CDLL(_ssl.__file__)


class Connection(HTTPConnection):  # type: ignore[misc]
    def communicate(self) -> bool:
        # Python leaves a failed write in the thread's error queue, and raises it again at the next read that waits.
        _OPENSSL.ERR_clear_error()
        return bool(super().communicate())
