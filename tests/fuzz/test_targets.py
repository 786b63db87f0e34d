"""The fuzzer's targets on their seeds, and on seeded damage to them. `make fuzz` searches much further."""

import random

import pytest

from tests.fuzz import targets

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", targets.TARGETS)
def test_seeds_are_read_and_damaged_ones_are_read_or_refused(name, tmp_path):
    rng, seeds = random.Random(0), targets.seeds(name, tmp_path)
    for seed in seeds:
        read, path = targets.prepare(name, seed, tmp_path)
        read(path)
    for _ in range(60):
        data = bytearray(rng.choice(seeds))
        at = rng.randint(1, len(data))
        data[at : at + rng.choice([0, 1, 1, 9, len(data)])] = rng.choice([b"", b"9" * 9, b"\n", rng.randbytes(1)])
        targets.run(name, bytes(data), tmp_path)
