"""The kinds of input that are addresses: ranges, hosts and URLs."""

import contextlib
import ipaddress
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from talostack.spec.fields import DNS_NAME, Text, matching
from talostack.spec.problems import Invalid, Path, Problem

TALOS_PORT, TRUSTD_PORT, KUBERNETES_PORT = 50000, 50001, 6443
# A host with such an address reaches the internet through NAT.
BEHIND_NAT = tuple(map(ipaddress.IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")))


def is_ipv6(text: str) -> bool:
    """Returns whether an address or a range is IPv6."""
    return ":" in text


def host_range(address: str) -> str:
    return f"{address}/{128 if is_ipv6(address) else 32}"


def https_url(host: str, port: int = KUBERNETES_PORT) -> str:
    """Returns the URL of a host's port, by default the Kubernetes API's. An IPv6 address gets its brackets."""
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def covered(address: str, entries: Iterable[str]) -> bool:
    """Returns whether one of the entries contains the address. They are ranges, or the entries of a `no_proxy`."""

    def covers(entry: str) -> bool:
        try:
            return ipaddress.ip_address(address) in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return entry == "*"

    return any(map(covers, entries))


def ipv6_problems(
    ranges: Mapping[Path, Iterable[str]], fix: str = "Give only IPv4 ranges", related: tuple[Path, ...] = ()
) -> Iterator[Problem]:
    """Refuses each input that has an IPv6 range."""
    for path, given in ranges.items():
        if found := next(filter(is_ipv6, given), None):
            yield Problem(path, f"{found} is IPv6, and the nodes have no IPv6 address", fix, related)


def _unscoped(text: str) -> str:
    if "%" in text:
        raise ValueError("an IPv6 scope means nothing on another machine")
    return text


def _cidr(text: str) -> str:
    try:
        return str(ipaddress.ip_network(_unscoped(text), strict=False))
    except ValueError:
        raise Invalid(f"'{text}' is not an address range", "Write it like 192.0.2.0/24") from None


def _address(text: str) -> str:
    try:
        return str(ipaddress.ip_address(_unscoped(text)))
    except ValueError:
        raise Invalid(f"'{text}' is not an IP address", "Write it like 192.0.2.10") from None


def _ipv4(text: str) -> str:
    if ":" in text:
        raise Invalid(f"'{text}' is IPv6, and nodes are addressed by IPv4", "Use IPv4 here")
    return text


def _ipv6(text: str) -> str:
    if not is_ipv6(text):
        raise Invalid(f"'{text}' is IPv4", "Use IPv6 here")
    return text


def _floating_ip(text: str) -> str:
    return text.lower() if text.lower() in ("new", "none") else _ipv4(_address(text))


def _host(text: str) -> str:
    with contextlib.suppress(Invalid):
        return _address(text)
    name = text.lower().removesuffix(".")
    if len(name) > 253 or not re.fullmatch(DNS_NAME, name) or name.rpartition(".")[2].isdigit():
        raise Invalid(f"'{text}' is neither a host name nor an IP address", "Give no scheme, port or path")
    return name


def _domain(text: str) -> str:
    name = _host(text.removeprefix("."))
    if not re.search("[a-z]$", name) or ":" in name:
        raise Invalid(f"'{text}' is not a domain", "Write it like tail1234.ts.net")
    return name


def _certificate_name(text: str) -> str:
    return "*." + _host(text[2:]) if text.startswith("*.") else _host(text)


def _url(text: str) -> str:
    """Returns the normalised URL. The error does not quote it, as a URL may contain a password."""
    try:
        parts = urlsplit(text)
        has_extras = parts.query or parts.fragment or " " in text or not text.isprintable()
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not has_extras:
            login, at, server = parts.netloc.rpartition("@")
            return f"{parts.scheme}://{login}{at}{server.lower()}{parts.path.rstrip('/')}"
    except ValueError:
        pass
    raise Invalid("it is not an http or https URL", "Write it like https://host.example:8443")


def _proxy_url(text: str) -> str:
    with contextlib.suppress(Invalid):
        url = _url(text if "://" in text else f"http://{text}")
        if not urlsplit(url).path:
            return url
    fix = "Write it like http://proxy.example:3128, and percent-encode any / ? # or space in a password"
    raise Invalid("it is not the URL of an HTTP proxy", fix)


def public_url(text: str) -> str:
    if "@" in text:
        raise Invalid("it holds a user name or password, which would be stored in clear", "Remove them")
    return _url(text)


def _endpoint(text: str) -> str:
    parts = urlsplit(public_url(text if "://" in text else f"https://{text}"))
    if parts.scheme != "https" or parts.path:
        raise Invalid(f"'{text}' is not an HTTPS address without a path", "Write it like api.example.com")
    name = _host(parts.hostname or "")
    return https_url(name, parts.port or KUBERNETES_PORT)


Cidr = Annotated[Text, AfterValidator(_cidr)]
Ipv4Cidr = Annotated[Cidr, AfterValidator(_ipv4)]
Address = Annotated[Text, AfterValidator(_address)]
Ipv4Address = Annotated[Address, AfterValidator(_ipv4)]
Ipv6Cidr = Annotated[Cidr, AfterValidator(_ipv6)]
Ipv6Address = Annotated[Address, AfterValidator(_ipv6)]
FloatingIp = Annotated[Text, AfterValidator(_floating_ip)]
Host = Annotated[Text, AfterValidator(_host)]
Domain = Annotated[Text, AfterValidator(_domain)]
CertificateName = Annotated[Text, AfterValidator(_certificate_name)]
ProxyUrl = Annotated[Text, AfterValidator(_proxy_url)]
PublicUrl = Annotated[Text, AfterValidator(public_url)]
Endpoint = Annotated[Text, AfterValidator(_endpoint)]
NoProxyEntry = Annotated[Text, matching(r"[\w.:/*\[\]-]+", "a host, domain or range", "Give each as an item")]
Registry = Annotated[Text, matching(r"\*|[a-z0-9.-]+(:\d+)?", "a registry", "Write it like docker.io", str.lower)]
