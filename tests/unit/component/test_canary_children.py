"""What Construct declares for canaries, with each source and kind."""

import pytest

from unit.component.running import run_scenario


@pytest.mark.parametrize("name", ["rebuild", "upgrade_with_a_spare", "pods", "worker_pool"])
def test_the_other_server_stays_as_it_is_until_the_canary_has_passed(name, tmp_path, talosctl):
    run_scenario("canary_scenarios", name, tmp_path)
