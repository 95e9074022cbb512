"""A cloud that refuses, throttles, pages or talks nonsense."""

import json
from types import SimpleNamespace

import pytest
import urllib3

from talostack.clients.http import HttpError
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.rules.ownership import CloudResource, Kind

SERVICES = {
    "compute": "Nova",
    "network": "Neutron",
    "image": "Glance",
    "volumev3": "Cinder",
    "load-balancer": "Octavia",
}
LISTINGS = {
    Kind.SERVER: ("Nova", "/servers/detail?"),
    Kind.PORT: ("Neutron", "/v2.0/ports?"),
    Kind.IMAGE: ("Glance", "/v2/images?owner=p"),
    Kind.VOLUME: ("Cinder", "/volumes/detail?"),
    Kind.BALANCER: ("Octavia", "/v2/lbaas/loadbalancers?project_id=p"),
}
THROTTLED = (429, {}, b"")


def answer(status=200, **body):
    return status, {}, json.dumps(body).encode()


GONE = answer(404, itemNotFound={"message": "It could not be found."})


class Script(dict):
    """Pages, of which a list is given in turn. Its last entry stays."""

    def get(self, path, default):
        page = super().get(path, super().get(path + "?", default))
        return (page.pop(0) if len(page) > 1 else page[0]) if isinstance(page, list) else page


@pytest.fixture
def pauses(monkeypatch):
    slept = []
    monkeypatch.setattr(urllib3.util.retry, "time", SimpleNamespace(sleep=slept.append))
    return slept


@pytest.fixture
def api(web, pauses):
    web.pages = Script()
    return Cloud("token", "p", dict.fromkeys(SERVICES, web.url), None)


def ids(items):
    return [each["id"] for each in items]


def ports(*names, then=None):
    links = [{"rel": "next", "href": f"https://inside.example/v2.0/ports?marker={then}"}] if then else []
    return answer(ports=[{"id": name} for name in names], ports_links=links)


@pytest.mark.parametrize("kind", LISTINGS)
@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (GONE, "answers 404"),
        ((404, {}, b"no route"), "gateway"),
        (answer(403, faultstring="Policy does not allow this"), "Policy does not allow this"),
        (THROTTLED, "limits the rate"),
        ((503, {}, b""), "it is down"),
        (b"<html>Sign in</html>", "not its API's JSON"),
        (b"", "not its API's JSON"),
        (b"[]", "not its API's JSON"),
        (answer(versions=[]), "lacks '"),
        (answer(servers=None, ports=[1], images="", volumes={}, loadbalancers=0), "is no list"),
    ],
)
def test_a_listing_that_fails_names_the_service_and_the_cause(web, api, kind, page, cause):
    service, path = LISTINGS[kind]
    web.pages[path] = page
    with pytest.raises(HttpError, match=f"^{service}.*{cause}"):
        api.listing()(kind)


def test_an_item_without_a_field_is_the_services_fault(web, api):
    web.pages["/v2.0/ports?tags=a"] = ports("one")
    with pytest.raises(HttpError, match=r"Neutron's answer to GET .*/v2.0/ports lacks 'fixed_ips'"):
        api.ports(["a"])[0]["fixed_ips"]


def test_a_listing_goes_on_after_an_empty_page_and_starts_again_if_its_marker_is_deleted(web, api):
    web.pages["/v2.0/ports?"] = [ports("a", "b", then="b"), ports("a", then="hidden")]
    web.pages["/v2.0/ports?marker=b"] = GONE
    web.pages["/v2.0/ports?marker=hidden"] = ports(then="secret")
    web.pages["/v2.0/ports?marker=secret"] = ports("c")
    assert ids(api.listing()(Kind.PORT)) == ["a", "c"]


@pytest.mark.parametrize("later", [GONE, ports("b", then="a")])
def test_a_listing_that_never_ends_is_an_error(web, api, later):
    web.pages |= {"/v2.0/ports?": ports("a", then="a"), "/v2.0/ports?marker=a": later}
    with pytest.raises(HttpError, match="Neutron"):
        api.listing()(Kind.PORT)


@pytest.mark.parametrize("end", [[], [{"id": "a"}]], ids=["empty", "the offset is ignored"])
def test_server_groups_are_paged_without_a_link(web, api, end):
    for query, groups in {"": [{"id": "a"}], "offset=1": [{"id": "b"}], "offset=2": end}.items():
        web.pages[f"/os-server-groups?{query}"] = answer(server_groups=groups)
    assert ids(api.listing()(Kind.SERVER_GROUP)) == ["a", "b"]


def test_only_a_pool_that_has_gone_has_no_members(web, api):
    web.pages["/v2/lbaas/pools?project_id=p"] = answer(pools=[{"id": "x", "members": [{}]}])
    web.pages |= {"/v2/lbaas/pools/x/members?": GONE, "/v2/lbaas/pools/x": [GONE, answer(pool={})]}
    assert api.listing()(Kind.MEMBER) == []
    with pytest.raises(HttpError):
        api.listing()(Kind.MEMBER)


def test_only_the_service_itself_can_say_that_a_thing_is_gone(web, api):
    port = CloudResource(Kind.PORT, "a", {"id": "a"})
    with pytest.raises(HttpError, match="Neutron answers 404"):
        api.discard(port)
    web.pages["/v2.0/ports/a"] = GONE
    assert api.discard(port)


@pytest.mark.parametrize("headers", [{}, {"Retry-After": 1}, {"Retry-After": "soon"}, {"Retry-After": 86400}])
def test_a_rate_limit_is_waited_out_for_more_than_a_minute_even_by_a_post(web, api, pauses, headers):
    web.pages["/servers/a/action"] = [*[(429, headers, b"")] * 10, (202, {}, b"")]
    api.act("a", "os-start")
    assert len(web.requests) == 11
    assert 60 < sum(pauses) <= 300


def test_a_post_that_may_have_been_carried_out_is_not_repeated(web, api):
    web.pages["/servers/a/action"] = [THROTTLED, (503, {}, b""), (202, {}, b"")]
    with pytest.raises(HttpError, match="Nova answers 503"):
        api.act("a", "os-start")


def test_a_rate_limit_does_not_use_up_the_tries_for_a_fault(web, api):
    web.pages["/v2.0/ports?"] = [*[THROTTLED, THROTTLED, (503, {}, b"")] * 3, ports("a")]
    assert ids(api.listing()(Kind.PORT)) == ["a"]


def test_a_server_is_ours_by_its_own_tags_and_not_by_novas_filter(web, api):
    servers = [
        {"id": "ours", "name": "a", "status": "ACTIVE", "tags": ["id", "more"], "flavor": {}},
        {"id": "another stack's", "name": "a", "status": "ACTIVE", "tags": ["other"]},
    ]
    legacy = [{"id": "anyone's", "name": "a", "status": "ACTIVE"}]
    web.pages["/servers/detail?tags=id"] = [answer(servers=servers), answer(servers=legacy)]
    assert [each.id for each in api.servers(["id"])] == ["ours"]
    with pytest.raises(HttpError, match="lacks 'tags'"):
        api.servers(["id"])
