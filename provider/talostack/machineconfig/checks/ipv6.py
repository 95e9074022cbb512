"""Finds patches that are harmless over IPv4 alone, and break a dual-stack cluster."""

from collections.abc import Iterator

from talostack.machineconfig import kernel_args
from talostack.machineconfig.checks.flaws import Flaw
from talostack.machineconfig.config import MachineConfig
from talostack.spec.documents import scalars
from talostack.spec.dual_stack import TURNS_IPV6_OFF
from talostack.spec.layouts import lookup
from talostack.spec.nodes import Node

_MASK_SIZE, _SYSCTLS = "cluster.controllerManager.extraArgs.node-cidr-mask-size", "machine.sysctls"


def flaws(config: MachineConfig, node: Node) -> Iterator[Flaw]:
    if node.is_control_plane and config.get(_MASK_SIZE) is not None:
        cause = "it sets node-cidr-mask-size, with which the controller manager of a dual-stack cluster exits"
        yield Flaw(cause, "Set node-cidr-mask-size-ipv4 and node-cidr-mask-size-ipv6", (lookup.split(_MASK_SIZE),))
    sysctls = config.get(_SYSCTLS) or {}
    for name in (f"net.ipv6.conf.{link}.disable_ipv6" for link in ("all", "default", node.pool.traits.link)):
        if str(sysctls.get(name, 0)) != "0":
            yield Flaw(
                f"{name} turns IPv6 off in a dual-stack cluster", "Remove it", ((*lookup.split(_SYSCTLS), name),)
            )
    for argument in sorted(TURNS_IPV6_OFF.intersection(scalars(config.get(kernel_args.EXTRA) or []))):
        yield Flaw(
            f"{argument} turns IPv6 off in a dual-stack cluster", "Remove it", (lookup.split(kernel_args.EXTRA),)
        )
