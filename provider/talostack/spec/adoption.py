"""Inputs about a running cluster that Talostack did not create."""

from typing import Annotated

from pydantic import AfterValidator, Field

from talostack.spec import addresses, fields
from talostack.spec.fields import Unique, matching
from talostack.spec.model import Model


def _verbatim_endpoint(text: str) -> str:
    """Checks the URL and returns it unchanged. It is the issuer of every service account token, so even `:443`
    counts."""
    addresses.public_url(text)
    return text


ClusterName = Annotated[fields.Text, matching(r"\w[ -~]{0,254}", "a cluster's name", "Copy cluster.clusterName")]


class Adoption(Model):
    """Takes over a running cluster, whose nodes you list as `machines`. It requires `talos.secretsBundle`. Keep this
    section for as long as the stack exists."""

    locked: fields.Flag = True
    """Only read the cluster, and show how each node differs from the declaration. Set it to `false` once you have
    reviewed the differences."""
    endpoint: Annotated[fields.Text, AfterValidator(_verbatim_endpoint)] | None = None
    """The exact value of `cluster.controlPlane.endpoint` on the nodes, if it differs from `kubernetes.endpoint`."""
    cluster_name: ClusterName | None = None
    """The value of `cluster.clusterName` on the nodes, if it differs from `name`."""
    talos_endpoints: Unique[addresses.Host] = Field(default=[])
    """The addresses at which Pulumi reaches the control planes' Talos API, such as their floating IPs. By default each
    machine's `address`."""
    may_reset: fields.Flag = False
    """Allow Talostack to wipe a machine when you remove or rebuild it, or destroy the cluster, as it does in a cluster
    that it created."""
    from_talostack: fields.Flag = False
    """Take over nodes that another Talostack stack has marked as its own. Set it only once that stack is gone."""
