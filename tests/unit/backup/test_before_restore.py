"""What a control plane is sent before a restore wipes its tailnet login."""

from types import SimpleNamespace

import pytest

from talostack.backup.steps import restore
from talostack.backup.steps.restore import PrepareTask, prepare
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
    monkeypatch.setattr(restore.health, "wait_for_tailnet_name", lambda *_: None)
    monkeypatch.setattr(restore, "read_machine", lambda *_: SimpleNamespace(config=config(OLD)))
    monkeypatch.setattr(restore, "send_config", lambda _, __, *what: sent.append(what))
    task = PrepareTask(None, None, None, declared.model_dump(by_alias=True))
    prepare(None, task)
    assert sent == expected
