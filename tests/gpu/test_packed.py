"""The build that tests/gpu/pack makes, moved to another folder, under tests/gpu/run."""

import dataclasses
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import benchmark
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
    """With no program on the PATH but the stand-in's compiler, so that neither nvcc nor make can be of help."""
    (levin.folder / "tcc").symlink_to(shutil.which("tcc"))
    env = {"PATH": levin.folder} | (env or {})
    return levin.run(packed / "tests/gpu/run", *arguments, program=sys.executable, env=env, status=status, timeout=1800)


def test_it_is_small_and_needs_only_the_c_runtimes_of_the_machine(packed, tmp_path):
    files = [path for path in packed.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 60e6
    programs = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    shutil.unpack_archive(packed / "lib/bundled.zip", tmp_path)
    env = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    listing = subprocess.run(["ldd", *programs], env=env, capture_output=True, text=True, check=True, timeout=120)
    needed = dict(re.findall(r"(\S+) => (\S+)", listing.stdout))
    assert any(name.startswith("libdnnl") for name in needed)
    assert [name for name, path in needed.items() if not (RUNTIMES.match(name) or tmp_path in Path(path).parents)] == []


def test_its_pytest_needs_no_installed_package(levin, packed):
    (levin.folder / "test_one.py").write_text("def test_one():\n    assert 1 + 1 == 2\n")
    env = {"PYTHONPATH": packed / "lib/pytest.zip"}
    assert "1 passed" in levin.run("-S", "-m", "pytest", "test_one.py", program=sys.executable, env=env).stdout


def test_the_checks_are_rehearsed_on_one_gpu_and_those_for_two_are_skipped(levin, packed):
    parts, env = ["training", "models", "operations"], {"STANDIN_DEVICES": 1, "OUT": "logs"}
    report = run(levin, packed, "--standin", *parts, "-rps", "-mnot (exhaustive or release or peers)", env=env).stdout
    assert report.endswith("run: passed\n")
    logs = {part: (levin.folder / "logs" / f"{part}.log").read_text() for part in parts}
    assert all("PASSED" in log for log in logs.values())
    assert re.search(r"PASSED \S+test_nccl_works_with_one_rank", logs["training"])
    assert re.search(r"SKIPPED .* it needs two GPUs", logs["training"])


def test_a_failure_hides_neither_the_next_check_nor_the_next_part(levin, packed):
    options = ["--standin", "training", "models", "--jobs=1", "-kone_rank or generation"]
    report = run(levin, packed, *options, env={"STANDIN_QUIRKS": "old_driver"}, status=1).stdout
    assert len(re.findall(r"FAILED \S+one_rank", report)) == 2
    assert report.endswith("run: FAILED: training, models\n")


def test_a_part_that_runs_out_of_time_is_ended_and_fails(levin, packed):
    report = run(levin, packed, "--standin", "operations", "--seconds=0", status=1).stdout
    assert report.endswith("run: FAILED: operations\n")


@pytest.mark.parametrize("part", benchmark.WORKLOADS)
def test_a_timing_is_rehearsed_with_every_engine_and_a_profile(levin, packed, part):
    report = run(levin, packed, "--standin", part).stdout
    table = report.split(f"{part}, at a batch of")[1]
    assert re.findall(r"(\S.*?) +[\d.]+ ms a step", table) == benchmark.ENGINES
    assert re.search(r"[\d.]+ ms +\d+ calls  classifier", report)
    assert "warning" not in report


@pytest.mark.parametrize(
    ("part", "parameters"), [("gpt2", 124_439_808), ("smollm2", 134_515_008), ("resnet50", 25_557_032)]
)
def test_both_sides_of_a_timing_have_the_published_models_size(levin, torch, part, parameters):
    import peers

    work = dataclasses.replace(benchmark.WORKLOADS[part], batch=1, steps=0)
    with torch.device("meta"):
        assert sum(each.numel() for each in peers.build(work, padded=False).parameters()) == parameters
    plan = levin.json("plan", *work.model_options(), *work.write_data(levin.folder), "--gpus=1", "--optimizer=adamw")
    # A weight, its gradient and two moments, and a little padding.
    assert 0 <= plan["memory"]["state_bytes"] / 16 - parameters < 500


@pytest.mark.parametrize("part", benchmark.WORKLOADS)
def test_every_call_of_a_full_timing_is_valid_and_fits_a_card_of_40_gib(levin, packed, part):
    script = f"import benchmark as b; print(b.run_levin(b.replace(b.WORKLOADS['{part}'], steps=1), real=0)['notes'])"
    env = {"STANDIN_QUIRKS": "no_arithmetic", "STANDIN_MEMORY": 40 << 30, "LEVIN_BUILD": packed}
    env["PYTHONPATH"] = f"{packed / 'tests'}:{packed / 'tests/gpu'}"
    assert levin.run("-c", script, program=sys.executable, env=env, timeout=400).stdout == "[]\n"


def test_without_a_driver_it_says_so(levin, packed):
    if has_driver():
        pytest.skip("this machine has an NVIDIA driver")
    assert "the NVIDIA driver is not installed" in run(levin, packed, status=1).stderr
