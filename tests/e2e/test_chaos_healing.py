"""One seed of the campaign under `talostack watch`, on a Python program."""

import pytest

from chaos.healing import draw
from chaos.healing.cluster import Cluster
from chaos.healing.play import LAST, play

pytestmark = pytest.mark.thorough


def test_watch_heals_every_case_although_it_is_killed_in_each(lab, tmp_path):
    played = []
    for verdict in play(Cluster(lab, tmp_path, program=True), draw.cases(1)):
        assert verdict.failures == {}, (tmp_path / f"{verdict.edits[0]}.log").read_text()
        played += verdict.edits
    assert sorted(played) == sorted([*draw.CASES, LAST])
