"""What a cluster has before an add-on writes to it."""

import asyncio
import functools
from collections.abc import Callable
from typing import TypeVar

import pulumi

from talostack.addons.client.kubeconfig import Reader
from talostack.addons.inputs.common import UNKNOWN
from talostack.errors import TalostackError

T = TypeVar("T")


class View:
    def __init__(self, what: str, kubeconfig: str | None, context: str | None = None) -> None:
        self._what, self._kubeconfig, self._context = what, kubeconfig, context
        self.failure: str | None = None

    @functools.cached_property
    def _reader(self) -> Reader:
        return Reader(self._kubeconfig, self._context)

    async def ask(self, question: Callable[[Reader], T]) -> T | None:
        """None in a preview that does not know the cluster, or if it cannot be read.

        That is no error yet, as it must not keep the same program from repairing the cluster.
        """
        if self._kubeconfig == UNKNOWN or self.failure:
            return None
        try:
            return await asyncio.to_thread(lambda: question(self._reader))
        except TalostackError as error:
            self.failure = str(error).rstrip(".")
            return None

    def guard(self, resource: str) -> pulumi.ResourceHookBinding | None:
        """Keeps a resource from being written blindly."""
        if not self.failure:
            return None

        def refuse(_: pulumi.ResourceHookArgs) -> None:
            raise TalostackError(
                f"Nothing is written, as Talostack could not read {self._what} first: {self.failure}. "
                "Run again once it answers, with a kubeconfig that has a token, a client certificate or an exec plugin."
            )

        hook = pulumi.ResourceHook(f"{resource}-unread", refuse)
        return pulumi.ResourceHookBinding(before_create=[hook], before_update=[hook])
