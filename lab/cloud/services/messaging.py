"""Makes oslo.messaging's in-memory driver wait for a message, where each listener would look every 50 ms.

This patches private names of oslo.messaging, so look here first after changing its pin.
"""

import threading
from typing import Any

_delivered = threading.Condition()


def patch() -> None:
    from oslo_messaging._drivers import base, impl_fake  # type: ignore[import-not-found]

    deliver = impl_fake.FakeExchange.deliver_message

    def deliver_and_wake(*arguments: object, **options: object) -> None:
        deliver(*arguments, **options)
        with _delivered:
            _delivered.notify_all()

    def take(listener: Any) -> object:
        for target in listener._targets:
            exchange = listener._exchange_manager.get_exchange(target.exchange)
            context, message, replies, requeue = exchange.poll(target, listener._pool)
            if message is not None:
                return impl_fake.FakeIncomingMessage(context, message, replies, requeue)
        return None

    def wait(listener: Any, timeout: float | None = None) -> object:
        with _delivered:
            return _delivered.wait_for(lambda: take(listener), timeout)

    impl_fake.FakeExchange.deliver_message = deliver_and_wake
    impl_fake.FakeListener.poll = base.batch_poll_helper(wait)
