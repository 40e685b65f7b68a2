"""What only the stand-in can show: counts, faults on demand, and machines that lack something."""

import signal

import pytest
from support import tensors
from support.command import BUILD, PLUGINS, wait_until
from support.gpus import has_driver, monitored
from support.parity import Case, assert_parity
from support.ranks import Host
from test_cuda import SMALL, calls

MONITOR = ["--max-steps=2", "--callbacks=gpu_stats_monitor"]


@pytest.mark.parametrize(
    ("mistake", "byte"),
    [
        ("none", "7"),
        ("no-wait", "0"),
        ("no-launch", "255"),
        ("allocate-in-capture", None),
        ("query-in-capture", None),
        ("touch", None),
        ("early-free", None),
        ("other-device", None),
    ],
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


def test_all_of_nvrtc_is_loaded_before_cudnn_can_need_it(levin, standin):
    options = ["--model=cnn", "--data.shape=1,4,4", "--batch-size=1", "--gpus=1", "--fast-dev-run"]
    loaded = levin.run("fit", *options, env={"LD_DEBUG": "files"}).stderr
    assert loaded.index("file=libnvrtc-builtins") < loaded.index("file=libcudnn")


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
        (f"MIG-{UUID.format(1)}", []),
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


@pytest.mark.parametrize(
    ("visible", "card"), [(f"MIG-{UUID.format(1)}", 1), (f"MIG-{UUID.format(2)},MIG-{UUID.format(0)}", 2), (None, 0)]
)
def test_only_the_mig_instances_that_cuda_shows_are_counted(levin, standin, visible, card):
    env = {"STANDIN_DEVICES": 3, "STANDIN_QUIRKS": "mig"} | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    levin.run("fit", *SMALL, "--fast-dev-run", "--strategy=ddp_spawn", env=env)
    assert [gpu["card"] for gpu in standin.closed()] == [card]


@pytest.mark.parametrize("quirks", ["", "no_nvml", "nvml_cannot_count"])
def test_counting_gpus_leaves_the_process_fit_to_fork(levin, standin, quirks):
    process = levin.start("fit", *SMALL, "--fast-dev-run", "--strategy=ddp_spawn", env={"STANDIN_QUIRKS": quirks})
    levin.finish(process)
    closed = standin.closed()
    assert [gpu["card"] for gpu in closed] == [0, 1]
    assert process.pid not in [gpu["pid"] for gpu in closed]


def launch_two_tasks(levin, require, visible, quirks="", status=0):
    """What rank 0 of two launched tasks on one machine says, given each one's CUDA_VISIBLE_DEVICES."""
    job = {"STANDIN_DEVICES": 3, "STANDIN_QUIRKS": quirks, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "GROUP_RANK": 0}
    job |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}
    with Host(require) as host:
        places = [{"RANK": rank, "LOCAL_RANK": rank, "CUDA_VISIBLE_DEVICES": visible[rank]} for rank in (0, 1)]
        tasks = [levin.start("fit", *SMALL, "--fast-dev-run", prefix=host.prefix, env=job | place) for place in places]
        first, _ = (levin.finish(task, status=status) for task in tasks)
    return first.stderr


@pytest.mark.cluster
@pytest.mark.parametrize("visible", [("2,0", "2,0"), ("2", "0")], ids=["shared", "one_each"])
def test_a_launched_task_takes_its_local_ranks_gpu_or_the_only_one_it_sees(levin, standin, require, visible):
    assert "NCCL" not in launch_two_tasks(levin, require, visible)
    assert [(gpu["rank"], gpu["card"]) for gpu in standin.closed()] == [(0, 2), (1, 0)]


@pytest.mark.cluster
def test_tasks_that_cannot_open_each_others_gpus_are_warned(levin, standin, require):
    visible = [f"GPU-{UUID.format(card)}" for card in (2, 0)]
    assert "rather than --gpus-per-task" in launch_two_tasks(levin, require, visible, "device_cgroup")


@pytest.mark.cluster
def test_two_mig_instances_of_one_card_are_named_as_the_cause_of_nccls_refusal(levin, standin, require):
    said = launch_two_tasks(levin, require, [f"MIG-{UUID.format(1)}"] * 2, "mig", status=1)
    assert "ranks 0 and 1 are on one card, at 0000:11:00.0" in said


def test_a_list_of_devices_indexes_the_visible_ones(levin, standin):
    env = {"STANDIN_DEVICES": 4, "CUDA_VISIBLE_DEVICES": "3,1,2"}
    levin.run("fit", *SMALL, "--fast-dev-run", "--devices=2,0", env=env)
    assert [gpu["card"] for gpu in standin.closed()] == [2, 3]


@pytest.mark.parametrize(
    ("options", "env", "words"),
    [
        (["--gpus=1"], {"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES= shows 0"),
        (["--gpus=1"], {"STANDIN_QUIRKS": "old_driver"}, "supports CUDA 11.4"),
        (["--gpus=1", "--precision=bf16-mixed"], {"STANDIN_CAPABILITY": 75}, "--precision=32"),
        (["--gpus=1"], {"STANDIN_CAPABILITY": 35}, "--with-cuda-architectures"),
        (["--devices=1,0,1"], {}, "names device 1 twice"),
        (["--gpus=3"], {}, "this process sees 2"),
    ],
)
def test_a_machine_that_cannot_serve_says_why(levin, standin, options, env, words):
    assert words in levin.refusal("fit", *SMALL, *options, env=env)


def test_an_allocation_that_fails_names_the_gpu_and_the_amounts(levin, standin):
    result = levin.run("fit", *SMALL, "--gpus=1", env={"STANDIN_MEMORY": 2**24}, status=1)
    assert "GPU 0 (Stand-in) is out of memory: 32.0 MiB more were needed, and 16.0 of its 16.0" in result.stderr


@pytest.mark.parametrize("capability", [75, 86, 90, 120])
def test_the_default_build_has_kernels_for_turing_and_every_later_card(levin, standin, capability):
    if "--with-cuda-architectures" in (BUILD / "config.status").read_text():
        pytest.skip("this build is for chosen cards")
    assert_parity(levin, "mlp", "sgd", "--gpus=1", env={"STANDIN_CAPABILITY": capability})


@pytest.mark.parametrize("strategy", ["single_device", "ddp", "ddp_sharded", "ddp_fully_sharded", "dp"])
def test_a_step_that_does_not_log_neither_waits_nor_allocates(levin, standin, strategy):
    ranks = 1 if strategy == "single_device" else 2
    options = [f"--gpus={ranks}", f"--strategy={strategy}", "--log-every-n-steps=100", "--gradient-clip-val=1"]
    runs = []
    for steps in (8, 16):
        levin.run("fit", *SMALL, *options, f"--max-steps={steps}")
        runs.append(standin.closed())
    assert len(runs[0]) == ranks
    for short, long in zip(*runs, strict=True):
        assert long["launches"] > short["launches"]
        for count in ("synchronisations", "pageable_copies", "allocations"):
            assert long[count] == short[count], count


@pytest.mark.parametrize("strategy", ["ddp", "ddp_sharded"])
def test_gradients_are_exchanged_while_the_backward_pass_goes_on(levin, standin, strategy):
    options = [*Case(levin.folder, "mlp").arguments, "--gpus=2", f"--strategy={strategy}", "--max-steps=1"]
    overlapping = []
    for megabytes in (100, 0.0001):
        levin.run("fit", *options, f"--strategy.bucket-cap-mb={megabytes}")
        overlapping.append(min(gpu["overlapping"] for gpu in standin.closed()))
    assert overlapping[0] == 0 < overlapping[1]


def test_threads_make_no_other_call_until_all_have_launched_a_collective(levin, standin):
    """The stand-in ends a process that makes one, since on a GPU that can deadlock."""
    levin.run("fit", *SMALL, "--gpus=3", "--strategy=dp", "--max-steps=4", env={"STANDIN_DEVICES": 3})
    closed = standin.closed()
    assert len(closed) == 3
    assert len({(gpu["pid"], gpu["exchanges"]) for gpu in closed}) == 1


def test_each_call_of_a_program_frees_the_gpu(levin, standin):
    calls(levin, "--gpus=1", "fit", "test")
    assert [(gpu["live_bytes"], gpu["live_objects"]) for gpu in standin.closed()] == [(0, 0), (0, 0)]


@pytest.mark.parametrize(
    ("quirk", "timeout", "words"),
    [("nccl_error", 60, "NCCL failed"), ("nccl_stall", 1.5, "--timeout"), ("nccl_blocks", 1.5, "--timeout")],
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
    extras = [
        f"--gpu-stats-monitor.{name}" for name in ("fan-speed", "temperature", "intra-step-time", "inter-step-time")
    ]
    row = levin.rows(levin.json("fit", *SMALL, *MONITOR, "--gpus=2", *extras))[1]
    expected = {
        "utilization.gpu (%)": [90, 91],
        "memory.used (MB)": [1000, 1100],
        "memory.free (MB)": [3000, 2900],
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


def test_the_monitor_logs_what_an_old_nvml_can_tell(levin, standin):
    row = levin.rows(levin.json("fit", *SMALL, *MONITOR, "--gpus=1", env={"STANDIN_QUIRKS": "old_nvml"}))[0]
    assert float(row["gpu_id: 0/utilization.gpu (%)"]) == 90
    assert not row["gpu_id: 0/memory.used (MB)"]


@pytest.mark.parametrize("env", [{"CUDA_VISIBLE_DEVICES": "1"}, {"STANDIN_QUIRKS": "fastest_first"}])
def test_the_monitor_names_the_physical_card(levin, standin, env):
    row = levin.rows(levin.json("fit", *SMALL, *MONITOR, "--gpus=1", env=env))[0]
    assert monitored(row) == [standin.closed()[0]["card"]] == [1]
    assert float(row["gpu_id: 1/memory.used (MB)"]) == 1100


@pytest.mark.peers
def test_the_plugin_passes_every_check_of_an_accelerator(levin, standin):
    results = levin.json("check-plugin", PLUGINS / "accelerator_cuda.so")
    assert {result["status"] for result in results} == {"ok"}, results
    standin.closed()  # A check frees nothing.
