"""The table of cases in tests/ops on the cuda accelerator: on the stand-in, or on a real GPU under tests/gpu/run."""

import os
import re
import zlib

import numpy as np
import pytest
from ops import comparing, layer_cases, vector_checks
from ops.table import RECORDED, make_case
from support import graphs

REAL_GPUS = int(os.environ.get("LEVIN_REAL_GPUS", "0"))
# Sixteen times the rounding of one factor, which is 2^-11 in TF32 and 2^-8 in bfloat16.
TOLERANCES = {"32": None, "tf32": 2**-7, "bf16-mixed": 2**-4}
PRODUCTS = [
    "linear_of_one", "linear_over_rows", "linear_odd", "linear_odd_outputs_alone", "linear_transposed_residual",
    "linear_transposed_gelu", "linear_relu_bias_residual", "linear_tanh", "convolution", "convolution_strided",
    "convolution_5x5_relu", *(name for name in layer_cases.CASES if name.startswith("attention")),
]  # fmt: skip
# Rounding a product changes which element of a window is the largest, and so where a gradient goes.
GRADIENT_JUMPS = {"layers.convolution_gelu_pool"}


def marks_of(name, precision):
    """The stand-in emulates each of a GPU's threads, so `make check` takes the layers and a sample of the rest in
    fp32. CI adds the others, and products in bf16."""
    if re.search(r"threaded|drawn|winograd|random_\w+\.(?![0-3]$)", name):
        return [pytest.mark.exhaustive]
    if precision == "32":
        return [] if name.startswith("layers.") or zlib.crc32(name.encode()) % 10 == 0 else [pytest.mark.peers]
    rounds = precision == "bf16-mixed" and re.search("matmul|linear|convolution|attention|classifier", name)
    return [pytest.mark.peers if rounds else pytest.mark.exhaustive]


CASES = [
    pytest.param(name, precision, marks=marks_of(name, precision))
    for precision in TOLERANCES
    for name in RECORDED
    if "custom" not in name  # Its kernels are the host's.
]


def assert_agrees(name, cpu, gpu, precision="32"):
    """Returns the worst error."""
    case = make_case(name)
    expected = comparing.results_of(cpu, case)
    if precision != "32" and name in GRADIENT_JUMPS:
        expected = {key: expected[key] for key in ("y", "loss")}
    actual = comparing.assert_runner_agrees(case, gpu(precision), expected, TOLERANCES[precision])
    return max(error for error, _ in comparing.errors(case, actual, expected).values())


@pytest.mark.parametrize(("name", "precision"), CASES)
def test_results_match_the_cpus(name, precision, cpu, gpu):
    assert_agrees(name, cpu, gpu, precision)


@pytest.mark.parametrize("precision", ["tf32", "bf16-mixed"])
def test_products_in_lower_precision_stay_within_its_rounding(precision, cpu, gpu):
    errors = [assert_agrees(f"layers.{name}", cpu, gpu, precision) for name in PRODUCTS]
    assert max(errors) > 1e-4, "the products were not rounded at all"


@pytest.mark.skipif(not REAL_GPUS, reason="it is too slow for the stand-in")
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", layer_cases.LARGE)
def test_layers_match_at_the_sizes_of_real_models(name, precision, cpu, gpu):
    assert_agrees(f"large.{name}", cpu, gpu, precision)


@pytest.mark.parametrize("name", vector_checks.CHECKS)
def test_vector_operations_follow_their_formulas(name, gpu):
    vector_checks.CHECKS[name](gpu(), 5000003 if REAL_GPUS else 2051)


def test_dropout_drops_what_the_cpus_drops(cpu, gpu):
    g = graphs.Graph()
    case = comparing.Case(g, g.layer.dropout(g.source(3, 345), 0.3), 1e-5)
    comparing.assert_runner_agrees(case, gpu(), comparing.results_of(cpu, case))


@pytest.mark.parametrize("seed", range(3))
def test_a_fit_of_a_tangled_graph_has_the_cpus_gradients(levin, gpus, cpu, seed):
    case = make_case(f"random_layers.{seed}")
    expected = comparing.results_of(cpu, case)
    layout = ["--gpus=1", "--batch-size=3", "--accumulate-grad-batches=2", "--activation-checkpointing"]
    loss, gradients = graphs.fit_gradients(levin, case.fitted(expected["y"].shape), *layout)
    comparing.assert_close(case, gradients | {"loss": np.array(loss)}, expected, "fit")
