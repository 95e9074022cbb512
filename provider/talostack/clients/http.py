"""HTTP requests that follow the proxy variables as Go does, so that Talostack, talosctl and Pulumi agree."""

import contextlib
import ipaddress
import os
import re
import ssl
from collections.abc import Iterator, Mapping
from typing import Any, Self
from urllib.parse import unquote, urljoin, urlsplit

import urllib3

from talostack.errors import TalostackError
from talostack.machineconfig.redact import scrub
from talostack.plan.diagnosis import Contact, classify

TIMEOUT = urllib3.Timeout(connect=10, read=30)
_THROTTLED = 429
# The pauses add up to more than a minute, which is the window of many rate limits.
_THROTTLED_RETRIES = 10
_LONGEST_PAUSE = 30


class _RateLimitRetry(urllib3.Retry):
    """Retries a rate-limited request of any method, and more often than a failed one, because it had no effect."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        if status_code == _THROTTLED:
            return sum(each.status == _THROTTLED for each in self.history) < _THROTTLED_RETRIES
        return super().is_retry(method, status_code, has_retry_after)

    def increment(self, method: str | None = None, url: str | None = None, *more: Any, **options: Any) -> Self:
        is_free = (response := options.get("response")) is not None and response.status == _THROTTLED
        spending = self.new(total=(self.total or 0) + is_free)
        return urllib3.Retry.increment(spending, method, url, *more, **options)

    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float | None:
        with contextlib.suppress(urllib3.exceptions.InvalidHeader):
            if delay := super().get_retry_after(response):
                # Every throttled client is told the same time, and not all of them will get through then.
                return max(min(delay, _LONGEST_PAUSE), self.get_backoff_time())
        return None


PATIENT = _RateLimitRetry(
    3, backoff_factor=0.5, backoff_max=10, backoff_jitter=0.5, status_forcelist=(502, 503, 504), raise_on_status=False
)
# The only POST to a public server registers a schematic, and is safe to repeat.
_REPEATING_ALL = PATIENT.new(allowed_methods=None)
_MAX_REDIRECTS = 10


class HttpError(TalostackError):
    def __init__(self, message: str, status: int | None = None, contact: Contact = Contact.ANSWERED) -> None:
        super().__init__(message)
        self.status, self.contact = status, contact


class ApiError(TalostackError):
    """An API's own refusal of a request. An HttpError may also mean that the API was not reached."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextlib.contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Leaves the block without an error if a request in it fails with one of these statuses."""
    try:
        yield
    except (ApiError, HttpError) as error:
        if error.status not in statuses:
            raise


def proxy_for(url: str, environment: Mapping[str, str]) -> str | None:
    def setting(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    proxy = setting(f"{parts.scheme}_proxy")
    direct = ["127.0.0.0/8", "::1", *setting("no_proxy").lower().split(",")]
    if not proxy or host == "localhost" or any(_covers(entry.strip(), host, port) for entry in direct):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    if with_port := re.fullmatch(r"\[(.+)\]:(\d+)|([^:]+):(\d+)", entry):
        entry, only_port = filter(None, with_port.groups())
        if int(only_port) != port:
            return False
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        # A leading dot leaves the domain itself out.
        domain = re.sub(r"^\*\.", ".", entry)
        return bool(domain) and (host == domain or host.endswith("." + domain.removeprefix(".")))
    try:
        return address in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return False


def pool_for(url: str, tls: ssl.SSLContext | None = None) -> urllib3.PoolManager:
    proxy = proxy_for(url, os.environ)
    checks = {"cert_reqs": tls.verify_mode} if tls else {}
    if not proxy:
        return urllib3.PoolManager(ssl_context=tls, timeout=TIMEOUT, maxsize=8, **checks)  # type: ignore[arg-type]
    try:
        parts = urlsplit(proxy)
        urllib3.util.parse_url(proxy)
    except ValueError:
        raise HttpError("The proxy variable is not a URL. Write it like http://proxy.example:3128.") from None
    if parts.scheme not in ("http", "https"):
        raise HttpError(f"The proxy's scheme is {parts.scheme}. Use an HTTP proxy, or list the host in NO_PROXY.")
    login = f"{unquote(parts.username)}:{unquote(parts.password or '')}" if parts.username else None
    headers = urllib3.make_headers(proxy_basic_auth=login)
    return urllib3.ProxyManager(proxy, proxy_headers=headers, ssl_context=tls, timeout=TIMEOUT, maxsize=8, **checks)  # type: ignore[arg-type]


@contextlib.contextmanager
def failing_as(action: str) -> Iterator[None]:
    try:
        yield
    except (urllib3.exceptions.HTTPError, OSError) as error:
        reason = getattr(error, "reason", None) or error
        raise HttpError(scrub(f"{action}: {reason}", ()), contact=classify(str(reason))) from None


def request(method: str, url: str, body: bytes | None = None, read_timeout: int = 30) -> urllib3.BaseHTTPResponse:
    """Sends a request to a public server, and returns the response with its body unread."""
    target, timeout = url, urllib3.Timeout(connect=10, read=read_timeout)
    # Redirects are followed here, because each host may or may not need the proxy.
    for _ in range(_MAX_REDIRECTS):
        with failing_as(f"{method} {url}"):
            try:
                pool = pool_for(target)
            except ValueError:
                raise HttpError(scrub(f"{method} {url}: it is not a URL, or redirects to none", ())) from None
            response = pool.request(
                method,
                target,
                body=body,
                retries=_REPEATING_ALL,
                timeout=timeout,
                redirect=False,
                preload_content=False,
            )
        if not (location := response.get_redirect_location()):
            return response
        response.close()
        target = urljoin(target, location)
    raise HttpError(scrub(f"{method} {url}: too many redirects", ()))


@contextlib.contextmanager
def opened(url: str, read_timeout: int = 60) -> Iterator[urllib3.BaseHTTPResponse]:
    response = request("GET", url, read_timeout=read_timeout)
    with contextlib.closing(response):
        if response.status != 200:
            with failing_as(f"GET {url}"):
                reason = response.read(300).decode(errors="replace").strip()
            raise HttpError(scrub(f"GET {url}: {response.status} {reason}", ()))
        yield response


def download(url: str) -> Iterator[bytes]:
    with opened(url) as response, failing_as(f"GET {url}"):
        yield from response.stream(2**20, decode_content=False)
