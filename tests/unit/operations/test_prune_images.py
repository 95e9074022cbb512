"""A clean-up of images and an update, whichever starts first."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from talostack.errors import Locked
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import health, image_age, pacing, waiting
from talostack.nodes.tasks import Target
from talostack.operations.prune_images import Pruning
from talostack.plan.image_limits import LOWERED, NEEDED_UNTIL
from talostack.plan.node_work import config_work
from talostack.project.interrupts import Interrupts

DECLARED = {"imageMaximumGCAge": "604800s"}
HEAD = Target("head", "192.0.2.1", True)


def config(limits):
    return image_age.with_limits(MachineConfig([{"version": "v1alpha1", "machine": {}}]), limits)


class Cluster:
    """The session of one node. `meanwhile` runs once its limit is low."""

    def __init__(self, limits=DECLARED, meanwhile=lambda _: None):
        self.config, self.marks, self.node = config(limits), {}, SimpleNamespace(maintenance=None)
        self.kubernetes = self.talos = self
        self.meanwhile, self.applied = meanwhile, []

    def require_lease(self):
        pass

    def log(self, message):
        if "clean up" in message:
            self.meanwhile(self)

    def retry(self, _, attempt):
        return attempt()

    def until(self, what, attempt, _):
        return waiting.until(self.log, what, 0, attempt)

    def machine(self, _):
        return self

    def apply(self, _, config, __):
        self.config = config
        self.applied.append(image_age.limits_of(config))

    def nodes(self):
        return {HEAD.name: self.node}

    def cluster_annotations(self):
        return self.marks

    def annotate_cluster(self, key, value):
        self.marks[key] = value

    def edit_node(self, *_):
        pass

    def prune(self, seconds=1):
        Pruning(self, {HEAD: DECLARED}, {}).run(seconds, Interrupts())


@pytest.fixture(autouse=True)
def _always_serving(monkeypatch):
    monkeypatch.setattr(health, "wait_until_serving", lambda *_: None)


def announce(cluster):
    cluster.marks[NEEDED_UNTIL] = (pacing.now() + timedelta(hours=1)).isoformat()


def drain(cluster):
    cluster.node.maintenance = "cordoned"


def test_no_limit_is_lowered_until_the_upgrade_has_ended_or_its_time_is_up():
    cluster = Cluster()
    with image_age.keeping_images(cluster, [HEAD], 3600), pytest.raises(Locked, match="needs images"):
        cluster.prune()
    assert cluster.applied == []
    cluster.prune(0)
    with image_age.keeping_images(cluster, [HEAD], -1):
        cluster.prune(0)
    assert cluster.applied == [LOWERED, DECLARED] * 2


@pytest.mark.parametrize("update", [announce, drain])
def test_a_clean_up_gives_way_to_an_update_that_starts_later(update):
    cluster = Cluster(meanwhile=update)
    with pytest.raises(Locked):
        cluster.prune()
    assert cluster.applied == [LOWERED, DECLARED]


def test_a_limit_that_an_update_has_set_meanwhile_stays():
    cluster = Cluster(meanwhile=lambda cluster: setattr(cluster, "config", config({"imageMaximumGCAge": "1h"})))
    with pytest.raises(Locked, match="back early"):
        cluster.prune(0)
    assert cluster.applied == [LOWERED]


def test_an_upgrade_lifts_the_limit_of_a_clean_up_that_was_killed():
    cluster = Cluster(LOWERED)
    with image_age.keeping_images(cluster, [HEAD], 3600):
        assert cluster.applied == [{}]


@pytest.mark.parametrize("mode", ["reboot", "staged"])
def test_the_low_limit_is_put_back_at_once_in_any_mode_unlike_the_users_own_edit(mode):
    def way(limits):
        return config_work(
            config(DECLARED), SimpleNamespace(config=config(limits), version="v1.12.6"), None, mode
        ).method

    assert (way(LOWERED), way({}) != "apply") == ("apply", True)
