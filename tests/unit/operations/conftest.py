import pytest

from talostack.operations import init

_SCHEMAS = {}


@pytest.fixture(autouse=True)
def _one_schema_for_each_set_of_addons(monkeypatch):
    """Most of these tests start with `init`, which would spend most of their time on the editor's schema."""
    make = init.editor_schema

    def once(addons):
        if (names := tuple(addon.name for addon in addons)) not in _SCHEMAS:
            _SCHEMAS[names] = make(addons)
        return _SCHEMAS[names]

    monkeypatch.setattr(init, "editor_schema", once)
