"""The cloud controller's security groups on the nodes' ports, which a change of a port's own groups would drop."""

import asyncio

import pulumi

from talostack.sources.openstack.client.inventory import Inventory


def keeping_service_groups(port: str, api: Inventory | None) -> pulumi.ResourceHookBinding | None:
    """The provider writes the whole list, and the controller looks again only when a Node or the Service changes."""
    if api is None:
        return None
    kept: list[str] = []

    async def note(args: pulumi.ResourceHookArgs) -> None:
        if (args.old_inputs or {}).get("securityGroupIds") != (args.new_inputs or {}).get("securityGroupIds"):
            kept[:] = await asyncio.to_thread(api.service_groups_on, args.id)

    async def put_back(args: pulumi.ResourceHookArgs) -> None:
        if kept:
            await asyncio.to_thread(api.change_groups, args.id, add=kept)

    return pulumi.ResourceHookBinding(
        before_update=[pulumi.ResourceHook(f"{port}-note-groups", note)],
        after_update=[pulumi.ResourceHook(f"{port}-keep-groups", put_back)],
    )
