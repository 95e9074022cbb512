import pytest

from talostack.spec import versions
from unit.declarations import declare

SAME = {
    "a version with or without its v": ("{talos: {version: 1.12.6}, kubernetes: {version: V1.32.4}}", {}),
    "Pulumi's floats": (
        {"controlPlane": {"count": 3.0}, "labels": {"a": 7.0}, "rollout": {"maxUnavailable": 2.0}},
        "{controlPlane: {count: 3}, labels: {a: '7'}, rollout: {maxUnavailable: '2'}}",
    ),
    "a boolean as a label": ({"labels": {"a": True}}, "labels: {a: 'true'}"),
    "empty sections": ("{workers: , labels: [], rollout: '', talos: {time: , extensions: {}}}", {}),
    "an empty list for one with a default": ("kubernetes: {podCidrs: []}", {}),
    "a stray dash": ("controlPlane: {zones: [a, null, '']}", "controlPlane: {zones: [a]}"),
    "a lone value for a list": ("talos: {nameservers: 192.0.2.1}", "talos: {nameservers: [192.0.2.1]}"),
    "a repeated item": ("talos: {extensions: [zfs, siderolabs/zfs]}", "talos: {extensions: [siderolabs/zfs]}"),
    "spaces around values": ({"name": " prod\n", "rollout": {"paused": " Yes "}}, {"rollout": {"paused": True}}),
    "upper case": (
        "{kubernetes: {cni: NONE, imageMaxAge: 7D, endpoint: HTTPS://API.Example.com.},"
        " talos: {configContract: V1.11, extensions: [ZFS], imageFactory: HTTPS://F.example/},"
        " controlPlane: {taints: {a: noschedule}}, rollout: {windows: {cron: 0 2 * * 6, duration: 1h, timeZone: utc}}}",
        "{kubernetes: {cni: none, imageMaxAge: 7d, endpoint: api.example.com},"
        " talos: {configContract: v1.11, extensions: [zfs], imageFactory: https://f.example},"
        " controlPlane: {taints: {a: NoSchedule}}, rollout: {windows: {cron: 0 2 * * 6, duration: 1h}}}",
    ),
    "a contract that looks like a number": ("talos: {configContract: 1.10}", "talos: {configContract: v1.10}"),
    "an address for a range": ("openstack: {allow: {talos: 192.0.2.7}}", "openstack: {allow: {talos: 192.0.2.7/32}}"),
    "a proxy without a scheme": ("talos: {proxy: {http: p.example:80}}", "talos: {proxy: {http: http://p.example:80}}"),
    "anchors and merges": (
        "workers: {a: &pool {flavor: x, count: 2}, b: {<<: *pool, count: 3}}",
        "workers: {a: {flavor: x, count: 2}, b: {flavor: x, count: 3}}",
    ),
}


@pytest.mark.parametrize(("untidy", "tidy"), SAME.values(), ids=SAME)
def test_untidy_input_means_what_it_looks_like(untidy, tidy):
    declaration = declare(untidy)
    assert declaration.problems == ()
    assert declaration.spec == declare(tidy).spec


def test_labels_keep_the_text_that_yaml_would_guess_away():
    labels = declare("labels: {a: no, b: 1.10, c: 0644, d: 1e3, e: }").spec.labels
    assert labels == {"a": "no", "b": "1.10", "c": "0644", "d": "1e3", "e": ""}


def test_an_empty_ingress_section_asks_for_an_ingress_address():
    assert "ingress" in declare("openstack: {ingress: {}}").spec.shared_addresses


def test_a_release_is_newer_than_its_own_betas():
    ordered = ["v1.12.6", "v1.13.0-alpha.2", "v1.13.0-alpha.10", "v1.13.0-beta.0", "v1.13.0", "v1.13.10"]
    assert sorted(ordered, key=versions.parse, reverse=True) == ordered[::-1]
