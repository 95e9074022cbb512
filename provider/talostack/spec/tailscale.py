"""Inputs about a tailnet."""

from typing import Annotated

from pydantic import AfterValidator, Field

from talostack.spec import addresses, fields
from talostack.spec.fields import Unique, matching
from talostack.spec.model import Late, Model, Secret
from talostack.spec.problems import Invalid

RANGE, IPV6_RANGE = "100.64.0.0/10", "fd7a:115c:a1e0::/48"


def _one_word(text: str) -> str:
    if not text.isprintable() or " " in text:
        raise Invalid("it holds a space or a line break", "Give the key alone")
    return text


def _with_prefix(text: str) -> str:
    return "tag:" + text.removeprefix("tag:")


Tag = Annotated[fields.Text, matching(r"tag:[A-Za-z][A-Za-z0-9-]*", "a tag", "Write it like tag:talos", _with_prefix)]


class Tailscale(Model):
    """Joins every node to a Tailscale or Headscale network, under the node's name."""

    auth_key: Annotated[fields.Text, AfterValidator(_one_word), Late, Secret] = Field(examples=["tskey-auth-..."])
    """A reusable auth key. A node logs in with it only once, so it has to be valid only when a node is created or
    rebuilt."""
    tailnet: addresses.Domain | None = None
    """The MagicDNS domain, such as `tail1234.ts.net`. If you set it, Pulumi and the outputs reach the control planes as
    NODE.DOMAIN, and Talostack creates no floating IP by default. Fixed at creation."""
    login_server: addresses.PublicUrl | None = None
    """The URL of your Headscale server."""
    tags: Unique[Tag] = Field(default=[])
    """The ACL tags that the nodes advertise."""
