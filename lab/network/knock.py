"""Tries to connect to some ports at once, and prints what happened at each, one to a line.

Usage, in a caller's namespace: python -I knock.py ADDRESS PORT...
"""

import errno
import socket
import sys
from concurrent.futures import ThreadPoolExecutor


def knock(address: str, port: int, seconds: float = 1) -> str:
    try:
        socket.create_connection((address, port), timeout=seconds).close()
    except TimeoutError:
        return "silent"
    except ConnectionRefusedError:
        return "refused"
    except OSError as error:
        # Without an address of the family, the kernel may report that first.
        if error.errno in (errno.ENETUNREACH, errno.EADDRNOTAVAIL):
            return "unroutable"
        raise
    return "open"


if __name__ == "__main__":
    with ThreadPoolExecutor(256) as threads:
        print(*threads.map(lambda port: knock(sys.argv[1], int(port)), sys.argv[2:]), sep="\n")
