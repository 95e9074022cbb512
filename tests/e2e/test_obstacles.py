"""What a cloud and a cluster may hold that a new one in the lab does not."""

import pytest

from support.consent import allow
from support.scenarios import continues
from support.stack import Stack, declaration
from support.workloads import guarded_deployment, wait_until_guarded

pytestmark = pytest.mark.thorough
WORKER = "odd-general-1"


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    stack = Stack(lab, tmp_path_factory.mktemp("odd"), {"odd": declaration(control_planes=1, workers=0)})
    stack.up()
    return stack


def test_an_image_that_is_gone_or_half_uploaded_is_uploaded_again(lab, stack):
    glance, servers = lab.openstack().image, stack.server_ids()
    [first] = glance.images()
    glance.delete_image(first)
    glance.post("/images", json={"name": first.name, "tags": first.tags}, raise_exc=True)

    stack.spec["workers"] = {"general": {"count": 1, "flavor": "medium"}}
    stack.pulumi("up", "--yes")
    [second] = glance.images()
    assert (second.status, stack.server(WORKER).image.id) == ("active", second.id)
    assert stack.server_ids().items() > servers.items()
    stack.assert_settled()


@continues(test_an_image_that_is_gone_or_half_uploaded_is_uploaded_again)
def test_a_pod_that_tolerates_the_cordon_does_not_keep_its_node(stack):
    deployment, budget = guarded_deployment("clinger", 1, WORKER)
    deployment["spec"]["template"]["spec"]["tolerations"] = [{"operator": "Exists"}]
    budget["spec"]["minAvailable"] = 0
    stack.save_credentials()
    stack.apply(deployment, budget)
    wait_until_guarded(stack, "clinger", 1)

    stack.spec["workers"] = {}
    allow(stack, "pool/general")
    stack.up()
    assert list(stack.nodes()) == list(stack.servers()) == ["odd-controlplane-1"]
    assert stack.kubectl("get", "events", "-o", "name", "--field-selector=reason=SuccessfulCreate").count("clinger") > 1
