"""Makes oslo.db on SQLite safe for parallel requests.

A plain BEGIN that reads and then writes fails at once with "database is locked" when another
writer got in between. Writers here take the write lock up front; readers use WAL snapshots.
This patches private names of oslo.db, so look here first after changing its pin.
"""

import sqlite3
from typing import Any

from oslo_db.sqlalchemy import enginefacade, engines
from sqlalchemy import event, pool
from sqlalchemy.engine import Engine


def _on_connect(connection: object, _record: object) -> None:
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=OFF")


def _on_begin(connection: Any) -> None:
    # oslo.db's own listener runs next, and skips its BEGIN when it finds this marker.
    if connection.get_execution_options().get("writer") and "in_transaction" not in connection.info:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        connection.info["in_transaction"] = True


def _pooled(_url: object, engine_args: dict[str, object], _options: object) -> None:
    # oslo.db's NullPool reparses the schema for each transaction and rejects pool_timeout.
    engine_args.update(poolclass=pool.QueuePool, pool_size=20, max_overflow=-1, pool_pre_ping=False)
    engine_args["query_cache_size"] = 5000


def patch() -> None:
    factory = enginefacade._TransactionFactory
    create_session, create_connection = factory._create_session, factory._create_connection

    def session(self: object, mode: object, bind: object = None) -> Any:
        result = create_session(self, mode, bind)
        if mode is enginefacade._WRITER and bind is None:
            result.bind = result.bind.execution_options(writer=True)
        return result

    def connection(self: object, mode: object) -> Any:
        return create_connection(self, mode).execution_options(writer=mode is enginefacade._WRITER)

    factory._create_session, factory._create_connection = session, connection
    engines._init_connection_args = _pooled
    event.listen(Engine, "connect", _on_connect)
    event.listen(Engine, "begin", _on_begin)
