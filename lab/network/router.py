"""A namespace that forwards between its links as a plan says."""

import socket

from lab.network import links
from lab.network.namespace import Namespace
from lab.network.nftables import Firewall
from lab.network.plans import Plan


class Router:
    def __init__(self) -> None:
        self.namespace = Namespace.create()
        links.make_router(self.namespace)
        self._firewall = Firewall(self.namespace)
        self.plan = self.ipv6_plan = Plan({}, {})

    def follow(self, plan: Plan) -> None:
        self._change(socket.AF_INET, self.plan, plan)
        self.plan = plan

    def follow_ipv6(self, plan: Plan) -> None:
        """Until the first call, the router asks nothing of the kernel's IPv6."""
        if not self.ipv6_plan.routes:
            links.forward_ipv6(self.namespace)
        self._change(socket.AF_INET6, self.ipv6_plan, plan)
        self.ipv6_plan = plan

    def close(self) -> None:
        self._firewall.close()
        self.namespace.close()

    def _change(self, family: int, old: Plan, new: Plan) -> None:
        if new.ruleset != old.ruleset:
            self._firewall.load(new.ruleset, family)
        links.change_routes(self.namespace, old.routes, new.routes)
