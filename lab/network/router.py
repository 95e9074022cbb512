"""A namespace that forwards between its links as a plan says."""

from lab.network import links
from lab.network.namespace import Namespace
from lab.network.nftables import Firewall
from lab.network.plans import Plan


class Router:
    def __init__(self) -> None:
        self.namespace = Namespace.create()
        links.make_router(self.namespace)
        self._firewall = Firewall(self.namespace)
        self.plan = Plan({}, {})

    def follow(self, plan: Plan) -> None:
        if plan.ruleset != self.plan.ruleset:
            self._firewall.load(plan.ruleset)
        links.change_routes(self.namespace, self.plan.routes, plan.routes)
        self.plan = plan

    def close(self) -> None:
        self._firewall.close()
        self.namespace.close()
