"""The build that tests/gpu/pack makes, moved to another folder, under tests/gpu/run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import BUILD, PLUGINS, SOURCE
from support.gpus import has_driver

pytestmark = [pytest.mark.peers, pytest.mark.release]

RUNTIMES = re.compile(r"lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s)\.so")


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    if not (PLUGINS / "accelerator_cuda.so").exists():
        pytest.skip("this build has no CUDA")
    folder = tmp_path_factory.mktemp("packed")
    env = os.environ | {"PYTHON": sys.executable}
    subprocess.run([SOURCE / "tests/gpu/pack", BUILD, folder / "packed"], env=env, check=True, timeout=600)
    return (folder / "packed").rename(folder / "moved")


def run(levin, packed, *arguments, env=None, status=0):
    """With no program on the PATH, so that neither a compiler nor make can be of help."""
    script = packed / "tests/gpu/run"
    env = {"PATH": levin.folder} | (env or {})
    return levin.run(script, *arguments, program=sys.executable, env=env, status=status, timeout=900)


def test_it_is_small_and_needs_only_the_c_runtimes_of_the_machine(packed):
    files = [path for path in packed.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 60e6
    programs = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    env = os.environ | {"LD_LIBRARY_PATH": str(packed / "lib/bundled")}
    listing = subprocess.run(["ldd", *programs], env=env, capture_output=True, text=True, check=True, timeout=120)
    needed = dict(re.findall(r"(\S+) => (\S+)", listing.stdout))
    assert any(name.startswith("libdnnl") for name in needed)
    assert [name for name, path in needed.items() if not (RUNTIMES.match(name) or packed in Path(path).parents)] == []


def test_its_pytest_needs_no_installed_package(levin, packed):
    (levin.folder / "test_one.py").write_text("def test_one():\n    assert 1 + 1 == 2\n")
    env = {"PYTHONPATH": packed / "lib/pytest.zip"}
    assert "1 passed" in levin.run("-S", "-m", "pytest", "test_one.py", program=sys.executable, env=env).stdout


def test_with_one_gpu_nccl_runs_alone_and_the_two_gpu_checks_are_skipped(levin, packed):
    report = run(levin, packed, "--standin", "--only=checks", "-rps", env={"STANDIN_DEVICES": 1}).stdout
    assert re.search(r"PASSED \S+test_nccl_works_with_one_rank", report)
    assert re.search(r"SKIPPED .* it needs two GPUs", report)
    assert report.endswith("run: passed\n")


def test_a_check_that_fails_makes_the_run_fail(levin, packed):
    env = {"STANDIN_QUIRKS": "old_driver"}
    report = run(levin, packed, "--standin", "--only=checks", "-k", "one_rank", env=env, status=1).stdout
    assert report.endswith("run: FAILED: checks\n")


def test_the_benchmark_takes_all_three_engines_through_their_steps(levin, packed):
    report = run(levin, packed, "--standin", "--only=benchmark").stdout
    assert re.findall(r"(\w+) +[\d.]+ ms a step", report) == ["levin", "eager", "compiled"]


def test_every_call_of_the_full_benchmark_is_valid_and_fits_a_card_of_40_gib(levin, packed):
    script = "import benchmark as b; print(b.time_levin(b.Workload(steps=b.WARMUP + 1), standin=True)['step_ms'])"
    env = {"STANDIN_QUIRKS": "no_arithmetic", "STANDIN_MEMORY": 40 << 30, "LEVIN_BUILD": packed}
    env["PYTHONPATH"] = f"{packed / 'tests'}:{packed / 'tests/gpu'}"
    assert float(levin.run("-c", script, program=sys.executable, env=env, timeout=400).stdout) > 0


def test_without_a_driver_it_says_so(levin, packed):
    if has_driver():
        pytest.skip("this machine has an NVIDIA driver")
    assert "the NVIDIA driver is not installed" in run(levin, packed, status=1).stderr
