"""What only the stand-in can show: counts, faults on demand, and machines that lack something."""

import signal

import pytest
from support import tensors
from support.command import BUILD, wait_until
from support.gpus import has_driver, monitored
from support.parity import assert_parity
from test_cuda import SMALL, compare

MONITOR = ["--max-steps=2", "--callbacks=gpu_stats_monitor"]


@pytest.mark.parametrize(
    ("mistake", "byte"),
    [("none", "7"), ("no-wait", "0"), ("touch", None), ("early-free", None), ("other-device", None)],
)
def test_the_standin_exposes_mistakes(levin, standin, mistake, byte):
    result = levin.run(mistake, program=BUILD / "tests/gpu/misuse", status=None)
    assert result.stdout.strip() == (byte or "")
    assert result.returncode == 0 if byte else result.returncode not in (0, 2)
    if byte:
        assert standin.closed()[0]["live_bytes"] == 64


@pytest.fixture
def no_driver():
    if has_driver():
        pytest.skip("this machine has an NVIDIA driver")


def test_without_a_driver_auto_takes_the_cpu_and_loads_no_library_of_nvidias(levin, no_driver):
    result = levin.run("fit", *SMALL, "--max-steps=1", "--json", env={"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": "ld"})
    assert '"accelerator": "cpu"' in result.stdout
    assert "cuda" not in result.stderr.lower()
    loaded = "".join(path.read_text() for path in levin.folder.glob("ld.*"))
    assert "accelerator_cuda.so" in loaded
    assert not any(name in loaded for name in ("libcublas", "libcudnn", "libnccl", "libcudart"))


def test_without_a_driver_gpus_are_refused_but_can_be_planned(levin, no_driver):
    assert "NVIDIA driver is not installed" in levin.refusal("fit", "--gpus=1")
    plan = levin.json("plan", "--gpus=2", "--model=gpt", "--precision=bf16-mixed")
    assert (plan["accelerator"], plan["collective"], plan["world_size"]) == ("cuda", "nccl", 2)


def test_the_monitor_first_refuses_a_machine_without_a_driver(levin, standin):
    message = levin.refusal("fit", *MONITOR, "--logger=false", env={"STANDIN_QUIRKS": "no_driver"})
    assert "NVIDIA driver is not installed" in message


def test_auto_takes_every_visible_gpu(levin, standin):
    report = levin.json("fit", *SMALL, "--max-steps=1", env={"STANDIN_DEVICES": 4, "CUDA_VISIBLE_DEVICES": "3,0,2"})
    assert (report["accelerator"], report["strategy"]) == ("cuda", "ddp")
    assert [gpu["card"] for gpu in standin.closed()] == [3, 0, 2]


UUID = "c0de{}000-1111-2222-3333-444444444444"


@pytest.mark.parametrize(
    ("visible", "cards"),
    [
        (f"GPU-{UUID.format(2)},GPU-c0de0", [2, 0]),
        (f"MIG-{UUID.format(1)}", [1]),
        ("2,7,1", [2]),
        ("1,-1,0", [1]),
        ("GPU-c0de", []),
        ("1,1", []),
        ("", []),
    ],
)
def test_ranks_stay_within_the_visible_devices(levin, standin, visible, cards):
    env = {"STANDIN_DEVICES": 3, "CUDA_VISIBLE_DEVICES": visible}
    report = levin.json("fit", *SMALL, "--fast-dev-run", env=env)
    assert report["accelerator"] == ("cuda" if cards else "cpu")
    assert [gpu["card"] for gpu in standin.closed()] == cards


def test_a_list_of_devices_indexes_the_visible_ones(levin, standin):
    env = {"STANDIN_DEVICES": 4, "CUDA_VISIBLE_DEVICES": "3,1,2"}
    levin.run("fit", *SMALL, "--fast-dev-run", "--devices=2,0", env=env)
    assert [gpu["card"] for gpu in standin.closed()] == [2, 3]


@pytest.mark.parametrize(
    ("options", "env", "words"),
    [
        (["--gpus=1"], {"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES= shows 0"),
        (["--gpus=1"], {"STANDIN_QUIRKS": "old_driver"}, "supports CUDA 11.4"),
        (["--gpus=1", "--precision=bf16-mixed"], {"STANDIN_QUIRKS": "turing"}, "--precision=32"),
        (["--gpus=3"], {}, "2"),
    ],
)
def test_a_machine_that_cannot_serve_says_why(levin, standin, options, env, words):
    assert words in levin.refusal("fit", *SMALL, *options, env=env)


def test_an_allocation_that_fails_names_the_gpu_and_the_amounts(levin, standin):
    result = levin.run("fit", *SMALL, "--gpus=1", env={"STANDIN_MEMORY": 2**24}, status=1)
    assert "GPU 0 (Stand-in) is out of memory: 32.0 MiB more were needed, and 16.0 of its 16.0" in result.stderr


def test_a_bias_is_added_by_a_kernel_where_cublas_will_not(levin, standin):
    assert "ok linear" in compare(levin, "tf32", env={"STANDIN_QUIRKS": "no_epilogue"})


def test_a_card_without_tensor_cores_trains_in_fp32(levin, standin):
    assert_parity(levin, "mlp", "sgd", "--gpus=1", env={"STANDIN_QUIRKS": "turing"})


@pytest.mark.parametrize("layout", [["--gpus=1"], ["--gpus=2"], ["--gpus=2", "--strategy=ddp_fully_sharded"]])
def test_a_step_that_does_not_log_neither_waits_nor_allocates(levin, standin, layout):
    counts = []
    for steps in (8, 16):
        levin.run("fit", *SMALL, *layout, f"--max-steps={steps}", "--log-every-n-steps=100", "--gradient-clip-val=1")
        counts.append(standin.closed()[-1])
    short, long = counts
    assert long["launches"] > short["launches"]
    for count in ("synchronisations", "pageable_copies", "allocations"):
        assert long[count] == short[count], count


@pytest.mark.parametrize(
    ("quirk", "timeout", "words"), [("nccl_error", 60, "NCCL failed"), ("nccl_stall", 1.5, "--timeout")]
)
def test_a_failed_exchange_ends_the_job_and_saves_nothing_after_it(levin, standin, quirk, timeout, words):
    options = ["--gpus=2", f"--timeout={timeout}", "--max-steps=50", "--log-every-n-steps=100"]
    result = levin.run("fit", *SMALL, *options, env={"STANDIN_QUIRKS": quirk}, status=1, timeout=45)
    assert words in result.stderr
    assert standin.closed()[0]["aborts"] == 1
    assert not list(levin.folder.glob("levin_logs/*/checkpoints/*"))


def test_a_signal_stops_both_gpus_with_a_checkpoint(levin, standin):
    process = levin.start("fit", *SMALL, "--gpus=2", "--max-steps=1000000")
    wait_until(lambda: any(path.stat().st_size for path in levin.folder.glob("levin_logs/*/metrics.csv")))
    process.send_signal(signal.SIGTERM)
    levin.finish(process, status=128 + signal.SIGTERM)
    assert tensors.weights(levin.folder / "levin_logs/version_0/checkpoints/last.safetensors")
    assert [gpu["aborts"] for gpu in standin.closed()] == [0, 0]


def test_the_monitor_reads_each_ranks_card_and_leaves_missing_values_empty(levin, standin):
    extras = [f"--gpu-stats-monitor.{name}" for name in ("fan-speed", "temperature", "intra-step-time", "inter-step-time")]
    row = levin.rows(levin.json("fit", *SMALL, *MONITOR, "--gpus=2", *extras))[1]
    expected = {
        "utilization.gpu (%)": [90, 91],
        "memory.used (MB)": [1000, 1100],
        "memory.free (MB)": [3096, 2996],
        "utilization.memory (%)": [40, 41],
        "fan.speed (%)": [30, ""],
        "temperature.gpu (°C)": [60, 61],
        "temperature.memory (°C)": ["", 71],
    }
    for name, values in expected.items():
        cells = [row[f"gpu_id: {gpu}/{name}"] for gpu in (0, 1)]
        assert [cell and float(cell) for cell in cells] == values, name
    assert float(row["batch_time/intra_step (ms)"]) > 0
    assert float(row["batch_time/inter_step (ms)"]) > 0


@pytest.mark.parametrize("env", [{"CUDA_VISIBLE_DEVICES": "1"}, {"STANDIN_QUIRKS": "fastest_first"}])
def test_the_monitor_names_the_physical_card(levin, standin, env):
    row = levin.rows(levin.json("fit", *SMALL, *MONITOR, "--gpus=1", env=env))[0]
    assert monitored(row) == [standin.closed()[0]["card"]] == [1]
    assert float(row["gpu_id: 1/memory.used (MB)"]) == 1100
