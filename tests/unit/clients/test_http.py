import base64

import pytest

from talostack.clients import http

# NO_PROXY, a URL, and whether it is reached directly. Nothing here is contacted.
RULES = {
    "a star covers all": ("*", "https://a.example", True),
    "a domain covers itself": ("a.example", "https://A.example", True),
    "a domain covers what is under it": ("x, A.example ", "https://b.a.example", True),
    "a domain is not a suffix": ("a.example", "https://ba.example", False),
    "a leading dot leaves the domain out": (".a.example", "https://a.example", False),
    "a wildcard is a leading dot": ("*.a.example", "https://b.a.example", True),
    "a port must match": ("a.example:8443", "https://a.example", False),
    "a default port counts": ("a.example:443", "https://a.example", True),
    "a range covers its addresses": ("192.0.2.0/24", "https://192.0.2.7:6443", True),
    "an address is not a domain": ("2.7", "https://192.0.2.7", False),
    "an IPv6 address with a port": ("[2001:db8::1]:443", "https://[2001:db8::1]", True),
    "loopback is always direct": ("", "https://127.0.0.9", True),
    "so is localhost": ("", "https://localhost", True),
    "an empty entry covers nothing": (",", "https://a.example", False),
}


@pytest.mark.parametrize(("no_proxy", "url", "direct"), RULES.values(), ids=RULES)
def test_no_proxy_is_read_as_go_reads_it(no_proxy, url, direct):
    proxy = http.proxy_for(url, {"HTTPS_PROXY": "proxy.example:3128", "no_proxy": no_proxy})
    assert proxy == (None if direct else "http://proxy.example:3128")


def test_each_scheme_has_its_own_variable_and_upper_case_wins():
    environment = {"HTTP_PROXY": "http://upper.example", "http_proxy": "http://lower.example"}
    assert http.proxy_for("http://a.example", environment) == "http://upper.example"
    assert http.proxy_for("https://a.example", environment) is None


def test_a_proxy_gets_its_login_and_a_redirect_is_routed_again(web, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", web.url.replace("//", "//me:p%40ss@"))
    web.pages = {"http://far.invalid/a": (302, {"Location": f"{web.url}/b"}, b""), "/b": b"here"}
    assert b"".join(http.download("http://far.invalid/a")) == b"here"
    logins = [headers["Proxy-Authorization"] for _, headers, _ in web.requests]
    assert logins == ["Basic " + base64.b64encode(b"me:p@ss").decode(), None]


@pytest.mark.parametrize("proxy", ["http://me:hunter2@proxy.invalid:port", "socks5://me:hunter2@proxy.invalid"])
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(monkeypatch, proxy):
    monkeypatch.setenv("HTTP_PROXY", proxy)
    with pytest.raises(http.HttpError, match="proxy") as failure:
        http.pool_for("http://far.invalid")
    assert "hunter2" not in str(failure.value)


def test_a_loop_of_redirects_ends(web):
    web.pages["/a"] = (302, {"Location": "/a"}, b"")
    with pytest.raises(http.HttpError, match="too many redirects"):
        http.request("GET", f"{web.url}/a")
