"""The cache of host memory."""

import random

import pytest

import pydl

MEGABYTE = 2**20


def block(size, value=0):
    return pydl.full((size,), value, dtype=pydl.uint8)


def cached():
    return pydl._C._host_memory()[1]


def test_blocks_never_overlap():
    rng, held = random.Random(0), {}
    for step in range(1500):
        slot = rng.randrange(40)
        if slot in held:
            tensor, value = held.pop(slot)
            assert tensor.amin().item() == tensor.amax().item() == value
        held[slot] = block(int(2 ** rng.uniform(14, 21)), step % 256), step % 256
        assert held[slot][0].data_ptr() % 64 == 0
        if step % 400 == 399:
            pydl._C._empty_host_cache()


@pytest.mark.memory
def test_freed_blocks_serve_other_sizes():
    pydl._C._empty_host_cache()
    block(24 * MEGABYTE)
    total = sum(pydl._C._host_memory()[:2])
    for count in (24, 3, 8, 1):
        blocks = [block(24 * MEGABYTE // count) for _ in range(count)]
        assert sum(pydl._C._host_memory()[:2]) < total + MEGABYTE
        del blocks


@pytest.mark.memory
def test_the_cache_is_bounded_and_can_be_emptied():
    blocks = [pydl.empty(700 * MEGABYTE, dtype=pydl.uint8) for _ in range(4)]  # never touched, so without pages
    del blocks
    assert 0 < cached() <= 2048 * MEGABYTE
    pydl._C._empty_host_cache()
    assert cached() == 0


def test_an_impossible_size_raises_and_leaves_the_cache_usable():
    with pytest.raises(MemoryError, match="cannot allocate"):
        pydl.empty(2**47, dtype=pydl.uint8)
    assert block(MEGABYTE, 3).sum().item() == 3 * MEGABYTE
