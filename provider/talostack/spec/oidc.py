"""Inputs about signing in to Kubernetes with OpenID Connect."""

from typing import Annotated

from pydantic import Field

from talostack.spec import addresses
from talostack.spec.fields import DNS_NAME, Text, Unique, checked_by, matching
from talostack.spec.model import Late, Model
from talostack.spec.problems import Invalid, Path
from talostack.spec.talos import CaCertificates

OIDC: Path = ("kubernetes", "oidc")
BINDINGS: Path = (*OIDC, "bindings")
EVERYWHERE = "*"
_DISCOVERY = "/.well-known/openid-configuration"
# Kubernetes and Talostack give rights to names that start with these.
_RESERVED_PREFIXES = ("system:", "talostack:")


def _issuer(text: str) -> None:
    addresses.public_url(text)
    if not text.startswith("https://"):
        raise Invalid("Kubernetes trusts only an issuer whose URL starts with https://", "Give its https URL")
    if text.rstrip("/").endswith(_DISCOVERY):
        raise Invalid("it is the URL of the discovery document", "Give the value of `issuer` in that document")


def _unreserved(prefix: str) -> None:
    if prefix in _RESERVED_PREFIXES:
        raise Invalid(f"with {prefix} the issuer could hand out an admin's rights", "Use another, such as oidc:")


# It stays as it is written. The API server compares it with each token's issuer, so even a last slash counts.
Issuer = Annotated[Text, checked_by(_issuer)]
Word = Annotated[Text, matching(r"[!-~]{1,255}", "one word", "Give up to 255 characters, without spaces")]
Claim = Annotated[Text, matching(r"[!-<>-~]{1,255}", "a claim's name", "Give the name without spaces or =")]
Line = Annotated[Text, matching(r"[^\x00-\x1f]{1,500}", "one line of text", "Give 1 to 500 characters")]
Scope = Annotated[Text, matching(r"[\w.:/@-]+", "one scope", "Give each as an item")]
Role = Annotated[Text, matching(r"\w[\w.:-]{0,199}", "a ClusterRole's name", "Write it like view or cluster-admin")]
Namespace = Annotated[Text, matching(rf"\*|(?!.*\.){DNS_NAME}", "a namespace", "Give its whole name, or * alone")]
Prefix = Annotated[
    Text, matching(r"[\w.@/-]{1,100}[:#]", "a prefix", "End it with a colon, as in oidc:"), checked_by(_unreserved)
]


class OidcBinding(Model):
    """Gives the members of one of the issuer's groups a role."""

    group: Line = Field(examples=["admins"])
    """The group as the token names it, without `groupsPrefix`."""
    role: Role = Field(examples=["view"])
    """The name of a ClusterRole, such as `view`, `edit`, `admin` or `cluster-admin`."""
    # It has no default, or removing the last namespace would grant the role everywhere.
    namespaces: Unique[Namespace] = Field(examples=[[EVERYWHERE]])
    """The namespaces in which the group has the role. `*` gives it the role in the whole cluster."""


class Oidc(Model):
    """Lets people sign in to Kubernetes through an OpenID Connect provider. The admin's kubeconfig keeps working."""

    issuer_url: Annotated[Issuer, Late] = Field(examples=["https://login.example.com"])
    """The provider's URL, exactly as its tokens give it in `iss`. Each control plane must reach it."""
    client_id: Annotated[Word, Late] = Field(examples=["kubernetes"])
    """The id of the client that tokens are issued for."""
    ca: Annotated[CaCertificates | None, Late] = None
    """The CA certificates of the provider's HTTPS server in PEM, if no public CA vouches for it. Under a config
    contract before v1.14, a change reboots the control planes."""
    username_claim: Claim = "sub"
    """The claim that names the user, such as `email`."""
    username_prefix: Prefix = "oidc:"
    """What Kubernetes puts before each user's name, so that no token can claim the name of another kind of user."""
    groups_claim: Claim = "groups"
    """The claim that lists the user's groups."""
    groups_prefix: Prefix = "oidc:"
    """What Kubernetes puts before each group's name."""
    required_claims: dict[Claim, Line] = Field(default={})
    """Claims that every token must have, with their values. A config contract before v1.14 allows only one."""
    scopes: Unique[Scope] = Field(default=[])
    """The scopes that `talostack kubeconfig --oidc` asks for beside `openid`, such as `email` and `groups`."""
    bindings: Annotated[list[OidcBinding], Late] = Field(default=[])
    """The roles of the provider's groups. Removing an entry revokes its role."""
