"""The format of contract 1.13, which has a document for KubeSpan. A generated config is the same as under 1.12."""

from talostack.spec.layouts.layout import Group, Layout, Place

LAYOUT = Layout(
    moved={"machine.network.kubespan": Place("KubeSpanConfig")},
    conflicts={"KubeSpanConfig": ("machine.network.kubespan",)},
    alternatives={"machine.env": Place("EnvironmentConfig", ("variables",))},
    groups={
        Group.NEEDS_REBOOT: (r"EnvironmentConfig\b",),
        Group.NETWORK: ("BlackholeRouteConfig|RoutingRuleConfig|VRFConfig",),
        Group.PULLS: ("ImageVerificationConfig",),
    },
)
