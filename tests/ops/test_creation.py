import numpy as np
import pytest

import pydl

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("steps", [0, 1, 2, 255, 256, 257, 3001])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_spaced_values_are_correctly_rounded(steps, dtype, device):
    options, precision = {"dtype": getattr(pydl, dtype), "device": device}, 6e-8 if dtype == "float32" else 1e-13
    exact = np.linspace(7.3, -2, steps)
    np.testing.assert_allclose(pydl.linspace(7.3, -2, steps, **options).cpu(), exact, precision, 1e-14)
    for base in (10, 0.3, 1):
        np.testing.assert_allclose(pydl.logspace(7.3, -2, steps, base, **options).cpu(), base**exact, precision)


def test_ends_midpoints_and_whole_numbers_are_exact(device):
    wide = {"dtype": pydl.float64, "device": device}
    assert pydl.linspace(0.1, 0.7, 513, **wide)[::512].tolist() == [0.1, 0.7]
    assert pydl.linspace(-1, 1, 11, device=device)[5].item() == 0
    assert pydl.linspace(0, 49, 50, dtype=pydl.int64, device=device).tolist() == list(range(50))
    assert pydl.linspace(-(2.0**1023), 2.0**1023, 5, **wide)[1:].tolist()[:2] == [-(2.0**1022), 0]
    assert pydl.logspace(0, 3, 4, device=device).tolist() == [1, 10, 100, 1000]


def test_powers_beyond_the_range_and_of_bases_that_are_not_positive(device):
    assert pydl.logspace(-400, 400, 3, device=device).tolist() == [0, 1, np.inf]
    assert pydl.logspace(0, 3, 4, -2, device=device).tolist() == [1, -2, 4, -8]
    assert pydl.logspace(0, 1, 2, 0, device=device).tolist() == [1, 0]
    with pytest.raises(ValueError, match="logspace: steps must not be negative"):
        pydl.logspace(0, 1, -1, device=device)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (5, 2), (2, 5)])
def test_eye(shape, device):
    assert pydl.eye(*shape, dtype=pydl.int32, device=device).tolist() == np.eye(*shape).tolist()


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "float64", ">f4", "int16"])
def test_an_array_of_any_layout_is_copied(dtype):
    base = np.arange(120).astype(dtype).reshape(4, 5, 6)
    unaligned = np.frombuffer(b"\0" + base.tobytes(), dtype, offset=1)
    for array in (base, base.T, base[::-1], base[:, ::2], base[:0], np.broadcast_to(base[0, 0], (3, 6)), unaligned):
        for tensor in (pydl.tensor(array), pydl.tensor(array, dtype=pydl.int32)):
            assert tensor.is_contiguous() and tensor.tolist() == array.tolist()
            assert not np.shares_memory(tensor.zero_().numpy(), array)
