"""What a control plane is sent before a restore wipes its tailnet login."""

from types import SimpleNamespace

import pytest

from talostack.backup.steps import before_restore
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.settings import tailscale_document
from talostack.spec.tailscale import Tailscale

OLD, NEW = (Tailscale.model_validate({"authKey": f"tskey-auth-{word}"}) for word in ("old", "new"))


def config(tailscale):
    other = {"kind": "ExtensionServiceConfig", "name": "nut-client", "environment": ["A=1"]}
    return MachineConfig([{"machine": {}}, other, tailscale_document(tailscale) | {"configFiles": ["of a patch"]}])


@pytest.mark.parametrize(("declared", "expected"), [(NEW, [(config(NEW), "no-reboot")]), (OLD, [])])
def test_only_the_login_is_sent_and_only_if_it_differs(monkeypatch, declared, expected):
    sent = []
    monkeypatch.setattr(before_restore.health, "wait_for_tailnet_name", lambda *_: None)
    monkeypatch.setattr(before_restore, "read_machine", lambda *_: SimpleNamespace(config=config(OLD)))
    monkeypatch.setattr(before_restore, "send_config", lambda _, __, *what: sent.append(what))
    task = before_restore.PrepareTask(None, None, None, declared.model_dump(by_alias=True))
    before_restore.prepare(None, task)
    assert sent == expected
