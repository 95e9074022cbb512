"""What Construct declares for spare nodes, with each source and kind."""

import pytest

from unit.component.running import run_scenario


@pytest.mark.parametrize("name", ["openstack", "balancers", "pods", "worker_pool"])
def test_one_update_adds_a_spare_and_the_next_removes_it(name, tmp_path, talosctl):
    run_scenario("surge_scenarios", name, tmp_path)
