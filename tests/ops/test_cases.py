import pytest

from tests.ops.cases import CASES
from tests.ops.harness import check

pytestmark = pytest.mark.kernels

LAYOUTS = ["contiguous", "transposed", "sliced", "expanded", "channels_last"]


def styles(case, dtype, rng):
    """Everything for the tuned dtype, and a sample for the others."""
    if not case.inputs:
        return ["contiguous"]
    if dtype != "float32":
        return rng.choice(LAYOUTS, 2 if dtype == "float64" or "float32" not in case.dtypes else 1)
    return [*LAYOUTS, "convolved", *["empty"] * case.empty, *["large"] * case.large]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_agrees_with_pytorch(case, device):
    check(case, device, styles)
