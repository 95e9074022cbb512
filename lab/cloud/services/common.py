"""What several services need to start."""

import importlib
from typing import Any, cast
from wsgiref.types import WSGIApplication

import sqlalchemy

from lab.cloud import config


def load_api(project: str) -> WSGIApplication:
    return cast(WSGIApplication, importlib.import_module(f"{project}.wsgi.api").application)


def use_threads() -> None:
    from oslo_service import backend

    backend.init_backend(backend.BackendType.THREADING)


def create_tables(project: str, metadata: Any) -> None:
    """For projects whose migrations don't run on SQLite."""
    metadata.create_all(sqlalchemy.create_engine(config.database(project)))
