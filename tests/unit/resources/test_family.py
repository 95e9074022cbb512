"""What the children of a component take from its options, as the engine is told."""

import asyncio

import pulumi
from pulumi.runtime import mocks, settings

from talostack.component import resource_options
from talostack.project.state import Snapshot
from talostack.resources import stack_state
from talostack.resources.tracked import TrackedComponent

TOKEN = "talostack:index:TalosCluster"


class Echo(mocks.Mocks):
    def new_resource(self, args):
        return args.name, args.inputs

    def call(self, args):
        return {}


def registered(*saved, **options):
    """The requests of a component with a plain child and a retained one, by name."""
    requests = {}

    class Monitor(mocks.MockMonitor):
        def RegisterResource(self, request):
            requests[request.name] = request
            return super().RegisterResource(request)

    async def run():
        settings.reset_options()
        mocks.set_mocks(Echo(), monitor=Monitor(Echo()))
        family = TrackedComponent(TOKEN, "prod", pulumi.ResourceOptions(**options))
        for name, retained in (("rule", None), ("volume", True)):
            child = pulumi.ResourceOptions(parent=family, retain_on_delete=retained)
            await pulumi.Stash(name, input="", opts=child).urn.future()
        urn = await family.urn.future()
        await resource_options.declare(family, {stack_state.stash_urn(urn, each): {} for each in saved})

    asyncio.run(run())
    return requests


def test_without_options_there_is_no_further_child():
    assert registered().keys() - {"project-stack"} == {"prod", "rule", "volume"}


def test_one_last_child_has_the_protection_and_depends_on_the_others():
    found = registered(protect=True)
    assert [name for name, each in found.items() if each.protect] == ["prod", "prod-kept-by-protect"]
    assert found["rule"].HasField("protect")
    assert {urn.rpartition("::")[2] for urn in found["prod-kept-by-protect"].dependencies} == {"rule", "volume"}


def test_that_child_loses_the_protection_with_the_option():
    assert not registered("kept-by-protect")["prod-kept-by-protect"].protect


def test_a_child_is_retained_only_together_with_its_component():
    found = registered(retain_on_delete=True)
    rule = found["rule"]
    assert (rule.HasField("retainOnDelete"), rule.retainOnDelete, rule.deletedWith) == (True, False, rule.parent)
    assert found["volume"].retainOnDelete


def test_the_command_counts_such_a_child_as_retained():
    resources = [
        {"urn": "cluster", "retainOnDelete": True},
        {"urn": "contract", "deletedWith": "cluster"},
        {"urn": "step", "deletedWith": "contract"},
        {"urn": "server"},
        {"urn": "attachment", "deletedWith": "server"},
    ]
    snapshot = Snapshot.of({"resources": [each | {"type": "any"} for each in resources]})
    assert [each.urn for each in snapshot.resources if each.retained] == ["cluster", "contract", "step"]
