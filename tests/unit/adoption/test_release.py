"""Where a release may write, and which marks it removes."""

from types import SimpleNamespace

import pytest

from talostack.adoption.commands import release
from talostack.clients.rbac import RbacClient
from talostack.errors import BadInput
from talostack.plan.observed import KubeNode
from talostack.plan.role_bindings import Grant, Rbac
from talostack.plan.stored import OIDC_BINDINGS, MachineSpec, Record

OURS = {".gitignore": release._IGNORE_ALL}


def filled(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("files", [{}, OURS, OURS | {"secrets.yaml": "this cluster's", "kubeconfig": "half"}])
def test_an_empty_folder_or_an_earlier_try_will_do(tmp_path, files):
    release.require_room(filled(tmp_path, files), "this cluster's")


@pytest.mark.parametrize("files", [{".gitignore": "*"}, {"kubeconfig": ""}, OURS | {"secrets.yaml": "another's"}])
def test_no_other_file_is_overwritten(tmp_path, files):
    with pytest.raises(BadInput, match="is not empty"):
        release.require_room(filled(tmp_path, files), "this cluster's")
    with pytest.raises(BadInput, match="is not a folder"):
        release.require_room(tmp_path / next(iter(files)), "this cluster's")


@pytest.mark.parametrize(("adopter", "is_ours"), [("", True), ("another stack", False)])
def test_the_roles_of_oidc_groups_become_the_users_so_that_no_later_adoption_revokes_them(adopter, is_ours):
    calls, rbac = [], RbacClient.__new__(RbacClient)
    found = Rbac(frozenset({Grant("oidc:a", "edit", "dev"), Grant("oidc:b", "edit", "dev")}), frozenset(), frozenset())
    rbac.read, rbac._call = lambda: found, lambda *call: calls.append(call)
    session = SimpleNamespace(rbac=rbac, retry=lambda _, attempt: attempt(), edit_node=lambda *_: None)
    deployed = SimpleNamespace(outputs={"clusterId": "id"}, adoption=None, addresses={"cp": "192.0.2.1"})
    node = KubeNode("cp", record=Record("server", "192.0.2.1", MachineSpec(), adopter=adopter))
    cluster = SimpleNamespace(nodes={"cp": node}, machines={}, rbac=found)
    release.Release(None, deployed, session, cluster, [])._remove_marks()
    expected = [
        ("rolebindings/talostack%3Aoidc%3Aedit", {"labels": {OIDC_BINDINGS: None}}),
        ("kube-system/status", {"annotations": {OIDC_BINDINGS: None}}),
    ]
    assert [("/".join(path.split("/")[-2:]), body["metadata"]) for _, path, body in calls] == expected * is_ours
