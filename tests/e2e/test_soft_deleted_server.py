"""A server that was deleted by hand, on a cloud that keeps it for a while."""

import pytest

from support.command import Folder
from support.hand_built import eventually
from support.stack import declaration

PROFILE = "strict"


@pytest.mark.thorough
def test_it_is_named_with_its_cures_and_goes_with_a_destroy(lab, tmp_path):
    folder, nova = Folder.declaring(lab, tmp_path, declaration(1, 1) | {"name": "soft"}), lab.openstack().compute
    folder.run("converge")
    servers = {each.name: each.id for each in nova.servers()}
    with lab.harmed_on_purpose():
        nova.delete_server(kept := servers["soft-general-1"])
        eventually(lambda: nova.get_server(kept).status == "SOFT_DELETED")
    said = folder.run("converge", status=1).stderr
    assert (f"openstack server restore {kept}" in said, "soft-general-1 does not answer" in said) == (True, True)
    assert nova.get_server(kept).status == "SOFT_DELETED"

    folder.run("destroy", "--yes")
    assert [nova.get(f"/servers/{each}").status_code for each in servers.values()] == [404, 404]
