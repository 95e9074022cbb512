"""Putting one cloud credential in the environment."""

import contextlib
import os
from collections.abc import Iterator

from talostack.project.settings import ambient_variables


@contextlib.contextmanager
def only(variables: dict[str, str]) -> Iterator[None]:
    """Our own calls read the environment for what to trust, and must not take another cloud's word for it."""

    def become(wanted: dict[str, str]) -> None:
        for name in ambient_variables():
            del os.environ[name]
        os.environ.update(wanted)

    before = ambient_variables()
    become(variables)
    try:
        yield
    finally:
        become(before)
