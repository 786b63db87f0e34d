import inspect
import json

import numpy as np
import pytest
import torch

import pydl
from benchmarks.sweep import accuracy
from benchmarks.sweep.__main__ import main
from benchmarks.sweep.trial import CASES, Outcome, Runner, Trial

# Public names that have no case, and why.
ALIASES = """absolute arccos arcsin arctan arctan2 clip concat concatenate divide fix greater greater_equal less
    less_equal moveaxis multiply negative not_equal sgn subtract swapaxes swapdims true_divide as_tensor expand_as
    reshape_as view_as type type_as new new_empty new_full new_ones new_tensor new_zeros scalar_tensor
    arccosh arcsinh arctanh positive conj ger vdot msort diagflat split_with_sizes sum_to_size half bfloat16 char short
    upsample_bilinear upsample_nearest row_stack"""
NO_ARITHMETIC = """broadcast_shapes empty empty_like frombuffer from_dlpack get_default_dtype get_num_threads
    get_float32_matmul_precision get_rng_state initial_seed is_floating_point is_grad_enabled is_tensor manual_seed
    numel promote_types result_type seed set_default_dtype set_float32_matmul_precision set_num_threads
    set_printoptions set_rng_state summary cpu cuda data_ptr dim element_size get_device indices is_coalesced is_complex
    is_contiguous is_pinned ndimension nelement pin_memory record_stream register_hook requires_grad retain_grad size
    storage_offset stride values Buffer Parameter Module ModuleDict ModuleList ParameterDict ParameterList Identity
    Optimizer RNNBase RNNCellBase get_default_device set_default_device resize resize_as set apply share_memory
    DataParallel"""
PART_OF_OTHER_CASES = """backward batch_norm instance_norm coalesce to_dense BCELoss BCEWithLogitsLoss CrossEntropyLoss
    KLDivLoss Softmax2d Upsample UpsamplingBilinear2d UpsamplingNearest2d CircularPad1d CircularPad2d ConstantPad1d
    ConstantPad2d ReflectionPad1d ReflectionPad2d ReplicationPad1d ReplicationPad2d ZeroPad1d ZeroPad2d Transformer
    TransformerDecoder TransformerEncoder linear_cross_entropy LazyBatchNorm1d LazyBatchNorm2d LazyConv1d LazyConv2d
    LazyConvTranspose2d LazyLinear"""


def _plain(name):
    """What a function, its method, its in-place form and its layer have in common."""
    return name.replace("_", "").lower()


def test_no_public_op_is_left_out():
    known = [name.split()[0].split(".")[-1] for name in CASES]
    known = set(map(_plain, known + f"{ALIASES} {NO_ARITHMETIC} {PART_OF_OTHER_CASES}".split()))
    spaces = [
        (pydl, torch, inspect.isroutine),
        (pydl.Tensor, torch.Tensor, inspect.isroutine),
        (pydl.nn.functional, torch.nn.functional, inspect.isroutine),
        (pydl.nn, torch.nn, inspect.isclass),
        (pydl.optim, torch.optim, inspect.isclass),
    ]
    public = {
        name
        for ours, theirs, kind in spaces
        for name in vars(ours)
        if not name.startswith("_") and hasattr(theirs, name) and kind(getattr(ours, name))
    }
    assert sorted(name for name in public if _plain(name) not in known) == []


@pytest.mark.parametrize("family", sorted({case.family for case in CASES.values()}))
def test_every_case_runs_and_agrees(family):
    ours, theirs = Runner("pydl"), Runner("torch")
    failures = {}
    with torch.enable_grad(), pydl.enable_grad():  # which restore the modes
        for case in (case for case in CASES.values() if case.family == family):
            for size in ("tiny", "small"):
                for backward in (False, True):
                    trial = Trial(case.name, 0, size, backward)
                    if (reference := theirs.prepare(trial)) is None:
                        break
                    if difference := ours.prepare(trial).difference(reference, case.random):
                        failures[trial] = difference
                    if not reference.differentiable:
                        break
    assert failures == {}


def test_wrong_values_shapes_and_nan_are_noticed():
    def outcome(*values):
        return Outcome("", [f"float32[{len(values)}]"], [np.array(values)], False)

    reference = outcome(1.0, 2.0)
    assert not outcome(1.0, 2.000001).difference(reference, random=False)
    assert outcome(1.0, 2.1).difference(reference, random=False)
    assert not outcome(1.0, 2.1).difference(reference, random=True)
    for random in (False, True):
        assert outcome(1.0, np.nan).difference(reference, random)
        assert outcome(1.0).difference(reference, random)


def test_errors_are_measured_against_float64():
    rows = list(accuracy.errors(only=["exp", "neg", "nn.Linear", "randn"], size="small"))
    assert {row.case.split()[0] for row in rows} == {"exp", "neg", "nn.Linear"}
    for row in rows:
        assert all(error == 0 if row.case.startswith("neg") else 1e-9 < error < 1e-6 for error in (row.pydl, row.torch))
    assert torch.get_default_dtype() is torch.float32
    assert [line[:2] for line in accuracy.table(["exp"]).rows] == [["unary", "2"]]


def test_the_command_lists_the_worst_first(tmp_path, capsys):
    path = tmp_path / "sweep.json"
    quick = ["--sizes", "tiny", "--draws", "1", "--rounds", "1", "--turn", "0.1", "--cpu-time"]
    assert main(["softmax", "argmax .*", "--seed", "5", "--json", str(path), *quick]) == 0
    result = json.loads(path.read_text())
    ratios = [row["ratio"] for row in result["rows"]]
    assert ratios == sorted(ratios)
    assert result["all"]["geometric_mean"] == pytest.approx(np.exp(np.log(ratios).mean()))
    assert {name: summary["rows"] for name, summary in result["families"].items()} == {"softmax": 10, "reduction": 4}
    assert "seed 5" in capsys.readouterr().out
