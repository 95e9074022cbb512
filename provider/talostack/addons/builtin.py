"""The table of the built-in add-ons. Each also has an entry point in pyproject.toml."""

from talostack.addons.cilium.addon import cilium
from talostack.addons.gitops.addon import argocd, flux
from talostack.addons.openstack.addon import cinder_csi, cloud_controller
from talostack.addons.rancher.addon import rancher
from talostack.spec.tokens import token_of

ADDONS = {token_of(addon.kind): addon for addon in (cilium, cloud_controller, cinder_csi, rancher, argocd, flux)}
"""By the type of each one's component, in the order of the schema."""
