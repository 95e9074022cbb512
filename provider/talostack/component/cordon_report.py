"""Naming the nodes that an update leaves cordoned.

After a failed step or a signal no Construct goes on. But the engine cancels its providers before it ends them, and then
still shows what they log.
"""

import contextvars

import pulumi

from talostack.nodes import cordons

# That of a Construct, which has the connection to the engine.
_contexts: list[contextvars.Context] = []
_said: set[str] = set()


def watch() -> None:
    cordons.watch()
    _contexts[:] = [contextvars.copy_context()]


def tell() -> None:
    """A signal cancels twice."""
    if _contexts and (words := cordons.report()) and words not in _said:
        _said.add(words)
        _contexts[0].run(pulumi.log.warn, words)
