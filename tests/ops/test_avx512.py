"""The cpu accelerator's AVX-512 kernels, whose lanes and tiles no other set has, on any processor with AVX2.

They are built over avx512.h, with the sanitizers."""

import contextlib
import shutil

import pytest
from ops import comparing, test_bfloat16, vector_checks
from ops.table import RECORDED, make_case
from support.command import BUILD, SOURCE
from support.installed import call
from support.runner import INSTRUCTION_SETS, Runner

pytestmark = [
    pytest.mark.release,
    pytest.mark.skipif("avx2" not in INSTRUCTION_SETS, reason="the processor lacks AVX2"),
]

PLUGIN = SOURCE / "plugins/accelerators/cpu"
# The one set of kernels answers to every name.
SETS = ["-DISA=avx2", "-Dkernels_portable=kernels_avx2", "-Dkernels_avx512=kernels_avx2"]
FLAGS = [
    "-std=gnu11",
    "-O1",
    "-fPIC",
    "-D_GNU_SOURCE",
    f"-I{SOURCE}",
    f"-I{SOURCE}/sdk/include",
    f"-I{BUILD}/build-aux",
]
KERNEL_FLAGS = [
    "-mavx2", "-mfma", "-ffp-contract=off", "-include", SOURCE / "tests/ops/avx512.h",
    "-fsanitize=address,shift", "-fno-sanitize-recover=all",
]  # fmt: skip


@pytest.fixture(scope="module")
def runners(tmp_path_factory):
    assert shutil.which("clang"), "Clang is missing (Debian: clang libomp-dev libclang-rt-dev)"
    folder = tmp_path_factory.mktemp("avx512")
    plugin = folder / "plugins/.libs/accelerator_cpu.so"
    plugin.parent.mkdir(parents=True)
    call("clang", *FLAGS, *SETS, *KERNEL_FLAGS, "-c", *PLUGIN.glob("kernels/**/*.c"), cwd=folder)
    libraries = [BUILD / "plugins/common/.libs/libloop_nest.a", BUILD / "sdk/support/.libs/libsupport.a", "-ldnnl"]
    sources = [*PLUGIN.glob("*.c"), *folder.glob("*.o")]
    call("clang", *FLAGS, *SETS, "-fopenmp", "-shared", "-o", plugin, *sources, *libraries, "-lm")
    assert "masked_load" in call("nm", plugin), "the kernels did not take their AVX-512 branches"
    sanitizer = call("clang", "-print-file-name=libclang_rt.asan-x86_64.so").strip()
    with contextlib.ExitStack() as stack:
        found = {name: [stack.enter_context(Runner("cpu", "auto", 3, name))] for name in ("32", "bf16-mixed")}
        for [runner] in found.values():
            runner.env |= {"LEVIN_BUILD": str(folder), "LD_PRELOAD": sanitizer, "ASAN_OPTIONS": "detect_leaks=0"}
        yield found


@pytest.fixture(scope="module")
def native():
    with Runner() as runner:
        yield runner


@pytest.mark.parametrize("name", RECORDED)
def test_results_match_pytorchs_recorded_ones_and_the_native_kernels(name, runners, native):
    case = make_case(name)
    results = comparing.assert_runner_agrees(case, runners["32"][0], comparing.results_of(native, case))
    comparing.assert_matches_fixture(name, case, results)


@pytest.mark.parametrize("name", vector_checks.CHECKS)
def test_vector_operations_follow_their_formulas(name, runners):
    vector_checks.CHECKS[name](runners["32"][0], 75001)


test_frozen_bf16_weights = test_bfloat16.test_a_frozen_bf16_weight_is_widened_and_nothing_is_rounded
test_autocast = test_bfloat16.test_autocast_rounds_the_operands_and_sums_in_floats
