"""Workgroups take every tile once, and leave any number of threads about the same work."""

from itertools import pairwise
from math import ceil

import pytest

from benchmarks.threads import tiles_of_the_busiest
from iree_fusion_ext.lowering.builder import Builder
from iree_fusion_ext.lowering.workgroups import tiles_before, workgroups_for


@pytest.mark.parametrize("shares", [0, 1, 2, 4, 5, 17, 43, 10_000])
@pytest.mark.parametrize("tiles", [0, 1, 7, 1000, 2**40])
def test_every_tile_is_taken_once(shares, tiles):
    count = workgroups_for(Builder(), shares)
    ends = [tiles_before(Builder(), each, count, tiles) for each in range(count + 1)]
    assert (ends[0], ends[-1]) == (0, tiles)
    assert all(first <= last for first, last in pairwise(ends))


@pytest.mark.parametrize("threads", [2, 3, 4, 8, 16, 32, 64])
def test_no_thread_has_much_more_than_its_part(threads):
    for shares in [*range(2, 130), 1000]:
        tiles = 100 * shares
        most = tiles_of_the_busiest(tiles, workgroups_for(Builder(), shares), threads)
        assert most <= max(1.35 * tiles / threads, 100 * ceil(shares / threads)), shares
