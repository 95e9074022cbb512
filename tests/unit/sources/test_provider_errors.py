"""Which of the OpenStack provider's 404s mean that there is no such thing."""

import pytest

from talostack.project.provider_errors import failed_listing

CASES = {
    "a listing": ("GET https://cloud.example/v2/images?name=talos", "Glance"),
    "a listing of an unknown service": ("GET https://cloud.example/zones", "https://cloud.example/zones"),
    "one thing by its name": ("GET https://cloud.example/v2.1/os-keypairs/talos", None),
    "a name that is quoted": ("GET https://cloud.example/v2.1/os-keypairs/my%20key", None),
    "a login that Keystone does not know": ("POST https://cloud.example/v3/auth/tokens", None),
}


@pytest.mark.parametrize(("call", "service"), CASES.values(), ids=CASES)
def test_only_one_thing_can_be_absent(call, service):
    error = f"Expected HTTP response code [200] when accessing [{call}], but got 404 instead"
    assert failed_listing(error, ["talos", "my key", True]) == service
