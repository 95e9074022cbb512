"""What the engine is told of an error in Construct."""

import asyncio

import pulumi.provider
import pytest
from pulumi.runtime import proto

from talostack.errors import TalostackError
from talostack.plugin.servicer import Servicer


class Aborted(BaseException):
    pass


class Context:
    async def abort(self, _, message):
        raise Aborted(message)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (TalostackError("It is wrong."), r"It is wrong\."),
        (OSError(28, "No space left"), r"\[Errno 28\] No space left"),
        (Exception("no plugin at https://me:hunter2@mirror/"), "no plugin at https://REDACTED@mirror/"),
        (KeyError("hunter2"), r"A bug in Talostack: KeyError in construct, \S+test_servicer\.py:\d+"),
    ],
)
def test_it_is_one_message_without_a_stack_or_a_secret(error, message):
    class Failing(pulumi.provider.Provider):
        def construct(self, **_):
            raise error

    servicer = Servicer(Failing("1.0.0"), [], engine_address="")
    with pytest.raises(Aborted, match=f"^{message}$"):
        asyncio.run(servicer.Construct(proto.ConstructRequest(type="talostack:index:TalosCluster"), Context()))
