"""A first `up` that cannot finish says why within its deadline, and the next one goes on from there."""

from ipaddress import ip_network

import pytest

from lab.network.addresses import CLOUD_RESOLVER
from support.stack import CALLERS, Stack, declaration


@pytest.fixture
def lone(lab, tmp_path):
    stacks = []

    def make(name, *faults):
        spec = declaration(control_planes=1, workers=0)
        spec["timeouts"] |= {"reach": "15s", "node": "20s"}
        for fault in faults:
            lab.fault(f"{name}-*", fault)
        stacks.append(Stack(lab, tmp_path, {name: spec}))
        return stacks[-1]

    yield make
    lab.fault("nova", "clear")
    for stack in stacks:
        stack.destroy()
        lab.fault(f"{stack.cluster}-*", "clear")


def test_a_range_is_refused_at_preview_and_can_change_until_there_is_a_server(lone, lab):
    stack, neutron = lone("early"), lab.openstack("admin").network
    (outside,) = neutron.subnets(network_id=neutron.find_network("public").id)
    stack.spec["openstack"]["network"] = {"cidr": outside.cidr}
    stack.spec["kubernetes"] |= {
        "podCidrs": ["10.244.0.0/16", "fd00:1::/56"],
        "serviceCidrs": ["10.96.0.0/12", "fd00:2::/112"],
    }
    output = stack.preview(ok=False)
    assert f"openstack.network.cidr: {outside.cidr} overlaps" in output
    assert "kubernetes.podCidrs: fd00:1::/56 is IPv6" in output
    del stack.spec["kubernetes"]["podCidrs"], stack.spec["kubernetes"]["serviceCidrs"]

    stack.spec["openstack"]["network"] = {"cidr": "10.8.0.0/24"}
    stack.spec["controlPlane"]["antiAffinity"] = "none"
    lab.fault("nova", "answers-409")
    stack.up(ok=False)
    lab.fault("nova", "clear")
    assert neutron.find_subnet("early").cidr == "10.8.0.0/24"
    stack.spec["openstack"]["network"] = {"cidr": "10.9.0.0/24"}
    stack.spec["kubernetes"]["podCidrs"] = ["10.128.0.0/16"]
    assert stack.changes()["early-subnet"] in ("replace", "create-replacement")
    # Nothing is protected before the bootstrap.
    stack.destroy(lift=False)


@pytest.mark.thorough
def test_with_one_floating_ip_and_no_console_log_each_control_plane_is_open_to_the_runner_alone(lone, lab):
    stack, neutron, seen = lone("few"), lab.openstack().network, set()
    stack.spec["timeouts"] |= {"reach": "90s", "node": "3m"}
    stack.spec["openstack"] |= {"nodeFloatingIps": "first", "allow": {"talos": ["0.0.0.0/0"]}}
    stack.spec["controlPlane"]["count"] = 3
    # A closed server still has to reach the metadata service.
    stack.spec["openstack"]["configDrive"] = False

    def is_borrowed():
        ports = {port.id: port for port in neutron.ports()}
        borrowers = [ports[ip.port_id] for ip in neutron.ips() if ip.port_id in ports]
        for port in (port for port in borrowers if port.name in ("few-controlplane-2", "few-controlplane-3")):
            groups = (group for group in neutron.security_groups() if group.id in port.security_group_ids)
            rules = (rule for group in groups for rule in group.security_group_rules if rule["direction"] == "ingress")
            seen.update((rule["remote_ip_prefix"], rule["port_range_min"], rule["port_range_max"]) for rule in rules)
        return bool(seen)

    lab.fault("nova", "no-console-log")
    stack.up_until(is_borrowed)
    ((source, *ports),) = seen
    assert (ip_network(source).subnet_of(ip_network(CALLERS)), source[-3:], ports) == (True, "/32", [50000, 50000])
    stack.resume()
    lab.fault("nova", "clear")
    stack.spec["nodeOverrides"] = {"few-controlplane-3": {"generation": 1}}
    stack.resume()
    stack.save_credentials()
    assert len(stack.ready_nodes()) == 3
    assert len(list(neutron.ips())) == 2
    assert neutron.find_security_group("few-first-contact") is None
    stack.assert_settled("--refresh")


@pytest.mark.thorough
def test_each_obstacle_is_named_and_once_it_is_gone_the_same_server_finishes(lone, lab):
    """R38."""
    stack = lone("stuck", "ntp-blocked")
    stack.spec["openstack"]["allow"] = {"talos": ["192.0.2.0/24"]}
    assert "Check that the allowlist openstack.allow.talos holds" in stack.up(ok=False)
    servers = stack.server_ids()
    assert lab.openstack().network.find_port("stuck-controlplane-1").security_group_ids == []

    # As if another machine had its address: the certificate that answers is not the one on the console.
    console = (lab.state.run / "consoles" / servers["stuck-controlplane-1"]).resolve()
    genuine = console.read_text()
    console.write_text(genuine + f'[talos] server certificate issued {{"fingerprint": "{"A" * 43}="}}\n')
    stack.spec["openstack"]["allow"] = {"talos": [CALLERS]}
    stack.spec["timeouts"]["safe"] = "2s"
    assert "its certificate is not the one in its console log" in stack.resume("--refresh", ok=False)
    assert stack.events("apply") == []
    console.write_text(genuine)
    stack.spec["timeouts"]["safe"] = "20s"

    stack.spec["openstack"]["allow"] = {"talos": [CALLERS], "kubernetes": ["192.0.2.0/24"]}
    output = stack.resume(ok=False)
    assert "Its clock is not in sync" in output
    assert "talos.time.servers" in output

    stack.spec["talos"]["time"] = {"hypervisorClock": True}
    stack.spec["timeouts"]["node"] = "3m"
    assert "Check that the allowlist openstack.allow.kubernetes holds" in stack.resume(ok=False)

    del stack.spec["openstack"]["allow"]["kubernetes"]
    stack.spec["timeouts"]["reach"] = "90s"
    stack.resume()
    stack.save_credentials()
    assert stack.ready_nodes() == ["stuck-controlplane-1"]
    assert stack.who("bootstrap") == ["stuck-controlplane-1"]
    assert stack.server_ids() == servers
    stack.assert_settled()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        ("proxy", {"https": "http://robot:s3cret-word@typo.example:3128"}, {"https": "http://proxy.example:3128"}),
        ("nameservers", ["203.0.113.53"], [CLOUD_RESOLVER]),
    ],
    ids=["proxy", "nameservers"],
)
def test_a_first_run_that_could_pull_nothing_is_repeated_once_the_setting_is_right(lone, lab, name, wrong, right):
    stack = lone(name, "dns-blocked", "gives-up-early")
    stack.spec["workers"] = {"general": {"count": 1, "flavor": "medium"}}
    stack.spec["talos"] |= {"time": {"hypervisorClock": True}, name: wrong}
    stack.spec["timeouts"] |= {"reach": "90s", "node": "40s"}
    output, servers = stack.up(ok=False), stack.server_ids()

    stack.spec["talos"][name], stack.spec["timeouts"]["node"] = right, "90s"
    stack.resume()
    stack.save_credentials()
    assert stack.ready_nodes() == sorted(servers) == [f"{name}-controlplane-1", f"{name}-general-1"]
    assert "failed to pull image" in output
    assert "s3cret-word" not in output
    stack.assert_settled()


@pytest.mark.thorough
def test_without_a_config_drive_a_broken_metadata_service_is_a_bounded_and_explained_wait(lone):
    """R35."""
    stack = lone("blind", "metadata-fails")
    stack.spec["openstack"]["configDrive"] = False
    stack.spec["controlPlane"]["exposeKeysInUserData"] = True
    output = stack.up(ok=False)
    assert "Gave up after" in output
    assert "openstack.configDrive" in output


@pytest.mark.thorough
def test_a_server_that_nova_failed_to_build_is_replaced_by_the_next_run(lone, lab):
    stack = lone("stillborn")
    stack.spec["timeouts"] |= {"reach": "90s", "node": "3m"}
    lab.fault("nova", "hypervisors-fail")
    stack.up(ok=False)
    lab.fault("nova", "clear")
    assert [server.status for server in stack.servers().values()] == ["ERROR"]
    stack.resume()
    assert [server.status for server in lab.openstack().compute.servers(name="^stillborn-")] == ["ACTIVE"]
    stack.assert_settled()
