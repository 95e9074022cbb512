"""What the rest of the program relies on in the table of sources."""

import pytest

from talostack.machineconfig.network import host_of
from talostack.sources import table
from talostack.spec.addresses import https_url
from talostack.spec.pools import SOURCES, Pool, traits_of


def test_every_source_has_its_traits_and_its_field_of_a_pool():
    assert {source.kind for source in table._SOURCES} == SOURCES.keys()
    assert {traits.key for traits in SOURCES.values()} <= Pool.model_fields.keys()


def test_a_source_of_a_newer_release_is_not_taken_for_openstack():
    assert traits_of("future").console("node") == "the machine's console"


@pytest.mark.parametrize(
    ("host", "url"),
    [("192.0.2.1", "https://192.0.2.1:6443"), ("2001:db8::1", "https://[2001:db8::1]:6443")],
)
def test_a_url_gives_its_host_back(host, url):
    assert (https_url(host), host_of(url)) == (url, host)
