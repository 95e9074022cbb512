"""Builds the settings of a Session for a test."""

from dataclasses import fields

from talostack.nodes.tasks import Deadlines, Endpoints, Limits, RunState, SessionSettings


def session_settings(seconds, **given):
    """Every deadline is `seconds`. Each keyword goes to the part that has a field of that name."""
    empty = {"talos": [], "control_planes": [], "kubernetes_url": "", "talos_version": "v1.12.6"}
    values = empty | {"deadlines": Deadlines(*[seconds] * 5)} | given
    kinds = (Endpoints, Limits, RunState)
    parts = [
        kind(**{each.name: values.pop(each.name) for each in fields(kind) if each.name in values}) for kind in kinds
    ]
    assert not values
    return SessionSettings(*parts)
